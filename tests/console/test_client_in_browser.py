"""The parts of the JavaScript client that the console does not use, in a browser."""

from taskstate.protocol.deployment import CONSOLE_PATH

WORKER = """async (token) => {
  const { StateClient } = await import("./client/index.js");
  const store = new StateClient({ url: location.origin, token }).store();
  return store.task("in a tab").running({}, async (job) => {
    const waiting = job.waitFor("id");
    await job.lock("lock", {}, (held) => held.save("id", 2n ** 64n));
    const bytes = await job.step("bytes", (size) => new Uint8Array(size).fill(7), 2_000_000);
    const read = await job.downloadBytes("step::bytes");
    const unnamed = await store.task("In a tab").save("id", 0).catch((error) => error.code);
    return [`${(await waiting).value}`, bytes.length, read.length, read.at(-1), unnamed];
  });
}"""

HASTY = """async (token) => {
  const { StateClient } = await import("./client/index.js");
  addEventListener("unhandledrejection", (event) => event.preventDefault());
  const task = new StateClient({ url: location.origin, token }).store().task("hasty");
  const running = task.running({}, (job) => void job.step("slow", () => new Promise(() => {})));
  return running.catch((error) => [error.code, error.cause.code]);
}"""

RETRIED = """async (token) => {
  const { StateClient } = await import("./client/index.js");
  const task = new StateClient({ url: location.origin, token }).store().task("retried");
  const work = (value) => (job) => job.step("export", () => void job.save("report", value).catch(() => {}));
  const first = await task.running({}, work(NaN)).catch((error) => error.code);
  await task.running({}, work(1));
  return [first, await task.value("report")];
}"""


def test_an_attempt_with_a_wait_a_lock_a_step_and_a_download(page, server, api, tenant):
    page.goto(server.url + CONSOLE_PATH)
    results = page.evaluate(WORKER, server.token(isolation=tenant))
    assert results == [str(2**64), 2_000_000, 2_000_000, 7, "invalid_request"]
    assert api.task("in a tab")["status"] == "succeeded"


def test_an_attempt_fails_with_a_step_that_nothing_awaited(page, server, api, tenant):
    page.goto(server.url + CONSOLE_PATH)
    assert page.evaluate(HASTY, server.token(isolation=tenant)) == ["write_failed", "block_ended"]
    assert api.task("hasty")["status"] == "failed"


def test_no_step_is_stored_without_its_write(page, server, tenant):
    page.goto(server.url + CONSOLE_PATH)
    assert page.evaluate(RETRIED, server.token(isolation=tenant)) == ["write_failed", 1]
