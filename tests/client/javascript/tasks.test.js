import assert from "node:assert/strict";
import { EventEmitter } from "node:events";
import { PassThrough } from "node:stream";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { dismiss, StateClient, TaskFailed } from "taskstate";
import { aborted, all, client, dismissed, refused, standIn, store } from "./support.js";

const takeOver = (id) => client.request("POST", `/tasks/${id}/attempts`, { json: {}, named: true });
const never = () => assert.fail("The step ran again.");

/** An attempt's end reaches writes to other targets within a second. */
async function untilRefused(write, code) {
  for (;;) {
    const error = await write().then(
      () => sleep(50),
      (refusal) => refusal,
    );
    if (error) return assert.equal(error.code, code);
  }
}

test("an attempt reports its progress, its failure without secrets, and its success", async () => {
  const secret = `${process.env.TASKSTATE_TOKEN} at https://host/a?sig=SECRET`;
  const failing = store.task("reports").running({}, (job) => {
    for (let row = 0; row <= 1000; row++) job.progress(row / 1000, `row ${row}`);
    throw new RangeError(secret);
  });
  await assert.rejects(failing, RangeError);
  const { status, failure, progress } = await client.getTask("reports");
  assert.deepEqual([status, failure, progress], ["failed", "RangeError", { fraction: 1, message: "row 1000" }]);
  const kept = await store.task("reports").value("taskstate::error::1");
  assert.equal(kept.message, "*** at https://host/a?sig=***");
  assert.doesNotMatch(kept.traceback, /SECRET|eyJ/);
  const job = await store.task("reports").running({}, (job) => job);
  assert.deepEqual([job.signal.aborted, (await client.waitTask("reports")).status], [true, "succeeded"]);
  await refused(store.task("reports").running({}, never), "task_completed");
  await assert.rejects(
    store.task("outer").running({}, () => store.task("reports").running({}, never)),
    TaskFailed,
  );
});

test("progress goes out while the function runs, and keeps its fraction", async () => {
  await store.task("midway").running({}, async (job) => {
    job.progress(0.5);
    job.progress(undefined, "half");
    const { progress } = await client.waitTask("midway", { until: (task) => task.progress });
    assert.deepEqual(progress, { fraction: 0.5, message: "half" });
  });
});

test("progress that was summed past 1 is 1", async () => {
  await store.task("summed").running({}, (job) => job.progress(1.0000000000000002));
  assert.equal((await client.getTask("summed")).progress.fraction, 1);
});

test("a report can hold for one version of the task", async () => {
  const { version } = await client.reportTask("versions", "running", { attempt: 0 });
  await takeOver("versions");
  await refused(client.cancelTask("versions", { ifVersion: version }), "precondition_failed");
  await refused(client.cancelTask("versions", { ifVersion: undefined }), "invalid_request");
  const current = await client.getTask("versions");
  assert.equal((await client.cancelTask("versions", { ifVersion: current.version })).status, "canceled");
});

test("heartbeats notice a cancel, which aborts the signal and ends waits", async () => {
  const running = store.task("canceled").running({ lease: 1 }, async (job) => {
    const waiting = refused(job.waitFor("never"), "task_canceled");
    await Promise.all([aborted(job.signal), client.cancelTask("canceled"), waiting]);
  });
  await refused(running, "task_canceled");
});

test("an upload whose source has stalled ends with its attempt", async () => {
  const running = store.task("stalled").running({ lease: 1 }, async (job) => {
    await Promise.all([job.upload("file", new PassThrough()), client.cancelTask("stalled")]);
  });
  await refused(running, "task_canceled");
});

test("a step takes no source that is used up, and no array that would come back as bytes", async () => {
  const source = (function* () {
    yield "half";
    throw new RangeError();
  })();
  await store.task("sources").running({}, async (job) => {
    const broken = job.stepFile("file", () => source);
    await assert.rejects(broken, RangeError);
    await broken.catch(dismiss);
    await dismissed(
      job.stepFile("file", () => source),
      "invalid_request",
      /used up/,
    );
    await dismissed(
      job.step("floats", () => new Float32Array(2)),
      "invalid_request",
      /Float32Array/,
    );
    assert.deepEqual(await all(job.list()), []);
  });
});

test("an attempt that is told to stop has failed, even if its function returns", async () => {
  const stop = new AbortController();
  const running = store.task("stopped").running({ signal: stop.signal }, (job) => {
    stop.abort();
    assert.ok(job.signal.aborted);
  });
  await assert.rejects(running, { name: "AbortError" });
  assert.equal((await client.getTask("stopped")).status, "failed");
});

test("after a takeover, no handle writes for the stale attempt", async () => {
  const running = store.task("Stale").running({}, async (job) => {
    const [part, input] = [await job.subtask("Part"), await job.subtask("Part", { attempt: 0 })];
    await input.save("a", 0);
    await takeOver("stale");
    const elsewhere = new StateClient().store().task("STALE", { attempt: job.attempt });
    for (const target of [elsewhere, job, job.guard(store), input]) {
      await untilRefused(() => target.save("a", 1), "superseded");
    }
    assert.equal(job.signal.reason.code, "superseded");
    await refused(part.running({}, never), "superseded");
    await refused(client.reportTask("stale", "failed", { attempt: job.attempt }), "superseded");
    await store.task("stale", { attempt: 0 }).save("order", 1);
  });
  await assert.rejects(running, (error) => error.code === "superseded" && error.newerAttempt > 0);
  assert.equal((await client.getTask("stale")).status, "running");
});

test("a listener that a failed attempt left behind cannot harm the retry, during it or after its success", async () => {
  const [emitter, task] = [new EventEmitter(), store.task("left")];
  const failing = task.running({}, (job) => {
    emitter.on("late", (writes) =>
      writes.push(
        refused(job.save("result", "stale"), "superseded"),
        refused(task.save("result", "stale"), "invalid_request", /name its attempt/),
        refused(new StateClient().store().task("LEFT").delete("result"), "invalid_request", /name its attempt/),
        refused(client.reportTask("left", "failed"), "invalid_request", /name its attempt/),
      ),
    );
    throw new TaskFailed("Once more.");
  });
  await assert.rejects(failing, TaskFailed);
  const late = (writes = []) => emitter.emit("late", writes) && Promise.all(writes);
  await task.running({}, (job) => job.save("result", "fresh").then(() => late()));
  assert.equal((await late()).length, 4);
  assert.deepEqual([await task.value("result"), (await client.getTask("left")).status], ["fresh", "succeeded"]);
});

test("a handle either writes or begins attempts", async () => {
  const part = await store.task("either", { attempt: 0 }).subtask("part");
  for (const task of [store.task("either"), part]) {
    const writes = [
      task.upload("a", Buffer.of(1)),
      task.transaction([{ op: "delete", id: "a" }]),
      task.step("a", never),
      task.forgetStep("a"),
      task.subtask("a"),
      task.lock("a", {}, never),
    ];
    await Promise.all(writes.map((write) => refused(write, "invalid_request", /name its attempt/)));
    assert.throws(() => task.progress(1), /name its attempt/);
    assert.throws(() => task.guard(store), /name its attempt/);
    assert.equal((await task.transaction([{ op: "get", id: "a" }]))[0].status, 404);
  }
  for (const other of [new StateClient().store(), client.store(undefined, { isolationKey: "other" })]) {
    assert.throws(() => store.task("either", { attempt: 1 }).guard(other), /same client and isolation key/);
  }
  await refused(store.task("either", { attempt: 0 }).running({}, never), "invalid_request", /begins none/);
  assert.throws(() => store.task("either", { attempt: null }), /or 0 for none/);
  assert.equal((await client.reportTask("either", "running", { attempt: 0 })).status, "running");
});

test("success waits for writes that were not awaited, and their failure is the attempt's", async () => {
  await store.task("hasty").running({}, (job) => {
    ["a", "b"].forEach(async (id) => {
      await job.upload(id, Buffer.from(id));
      await job.save(`${id}::done`, true);
    });
  });
  assert.equal((await all(store.task("hasty").list())).length, 4);
  const failing = store.task("hasty-2").running({}, (job) => {
    job.save("a", 1, { etag: "0" }).catch(() => {});
  });
  await refused(failing, "write_failed", /save of "a"/);
});

test("the loser of a race holds no attempt up, and stores nothing", async () => {
  let [begin, finish] = [];
  const begun = new Promise((resolve) => {
    begin = resolve;
  });
  const slow = () => {
    begin();
    return new Promise((resolve) => {
      finish = resolve;
    });
  };
  const job = await store.task("race").running({}, async (job) => {
    const stop = new AbortController();
    await Promise.race([
      job.lock("lock", {}, () => job.step("slow", slow)).catch(dismiss),
      job.step("patient", () => aborted(job.signal)).catch(dismiss),
      job.upload("stalled", new PassThrough(), { signal: stop.signal }).catch(dismiss),
      begun,
    ]);
    stop.abort();
    return job;
  });
  finish("late");
  await refused(job.step("later", never), "block_ended");
  assert.deepEqual([(await client.getTask("race")).status, await all(job.list())], ["succeeded", []]);
});

test("a step that outlasts a failure is still stored for the retry", async () => {
  let sibling;
  const failing = store.task("sibling").running({}, (job) => {
    sibling = job.step("slow", () => failing.catch(() => "done"));
    throw new TaskFailed("Once more.");
  });
  await assert.rejects(failing, TaskFailed);
  await sibling;
  assert.equal(await store.task("sibling").running({}, (job) => job.step("slow", never)), "done");
});

test("a step runs once, and gives the same result each time", async () => {
  const steps = (job, work) =>
    Promise.all([
      job.step("Date", work ?? (() => new Date(0))),
      job.step("date", work ?? (() => {})),
      job.step("", work ?? (() => Buffer.of(1))),
      job.step("sum", work ?? ((a, b) => a + b), 1, 2),
      job.stepFile("file", work ?? (() => ["text"])).then((entry) => entry.size),
    ]);
  const expected = ["1970-01-01T00:00:00.000Z", null, Uint8Array.of(1), 3, 4];
  const first = store.task("steps").running({}, async (job) => {
    assert.deepEqual(await steps(job), expected);
    await dismissed(job.step("sum", never, 1, 2), "step_repeated");
    await dismissed(job.step("called", Promise.resolve()), "invalid_request", /is a function/);
    await job.step("changed", () => 1, "a");
    throw new TaskFailed("Once more.");
  });
  await assert.rejects(first, /Once more/);
  await store.task("steps").running({}, async (job) => {
    assert.deepEqual(await steps(job, never), expected);
    await dismissed(job.step("changed", never, "b"), "step_changed");
    await job.forgetStep("changed");
    assert.equal(await job.step("changed", () => 2, "b"), 2);
    const rival = store.task("steps", { attempt: 0 });
    assert.equal(await job.step("raced", () => rival.step("raced", () => "first").then(() => "second")), "first");
  });
});

test("steps replay and run past what one listing holds, and one that is forgotten first runs again", async () => {
  const names = Array.from({ length: 24 }, (_, index) => `part-${index}`);
  const text = (name) => name.padEnd(name === "part-0" ? 1_500_000 : 900_000);
  for (const name of names) await store.task("many", { attempt: 0 }).step(name, () => text(name));
  await store.task("many").running({}, async (job) => {
    assert.equal(await job.step("zero", () => 0), 0);
    await job.forgetStep("part-1");
    assert.equal(await job.step("part-1", () => "again"), "again");
    for (const name of names) if (name !== "part-1") assert.ok((await job.step(name, never)) === text(name), name);
  });
});

test("an attempt's request to a task's state names the attempt", async () => {
  const json = { items: [{ id: "a", value: 1 }] };
  const save = (options) =>
    client.request("POST", "/stores/DefaultStateStore/tasks/bulk/bulk/save", { json, ...options });
  const running = store.task("bulk").running({}, async (job) => {
    await refused(save(), "invalid_request", /name its attempt/);
    await save({ attempt: job.attempt });
    await takeOver("bulk");
    json.items[0].value = 2;
    await save({ attempt: job.attempt }).catch(() => {});
  });
  await refused(running, "superseded");
  assert.equal(await store.task("bulk").value("a"), 1);
});

test("a parent waits for its sub-tasks, and fails for good with one", async () => {
  const parent = store.task("parent").running({}, async (job) => {
    const good = await job.subtask("a/B");
    await Promise.all([job.waitSubtasks(), store.task(good.id).running({}, () => {})]);
    const bad = await job.subtask("bad");
    await assert.rejects(bad.running({}, () => Promise.reject(new TaskFailed("No input.", { retry: false }))));
    assert.equal((await all(job.subtasks())).length, 2);
    await job.waitSubtasks();
  });
  await assert.rejects(parent, /failed for good. No input/);
  await refused(store.task("parent").running({}, never), "no_more_attempts");
});

test("a stopped parent's work begins no attempt below it, even after its function has ended", async () => {
  let [ids, leftover] = [];
  const stopped = store.task("Dead").running({}, async (job) => {
    const part = await job.subtask("Part");
    ids = [part.id, (await store.task(part.id, { attempt: 0 }).subtask("deep")).id];
    await takeOver("dead");
    const handles = [part, ...ids.map((id) => new StateClient().store().task(id))];
    const begin = (handle) => handle.running({}, never).catch((error) => error);
    leftover = stopped.catch(() => Promise.all(handles.map(begin)));
  });
  await refused(stopped, "superseded");
  for (const error of await leftover) {
    assert.deepEqual([error.code, error.newerAttempt], ["superseded", undefined]);
    assert.match(error.message, /came from an attempt of "dead" that has been stopped/);
  }
  for (const id of ids) assert.deepEqual((await client.getTask(id)).attempts, []);
});

test("after a parent has failed, its retry and a consumer take a sub-task over and reopen it", async () => {
  let id;
  async function deliver() {
    await takeOver(id);
    await store.task(id).running({}, (job) => job.increment("runs"));
    await store.task(id).running({ reopen: true }, (job) => job.increment("runs"));
    await client.reportTask(id, "running", { attempt: 0, reopen: true });
  }
  let retry;
  const failing = store.task("revived").running({}, async (job) => {
    id = (await job.subtask("part")).id;
    // The retry begins in the context of the attempt that it replaces.
    retry = failing.catch(() => store.task("revived").running({}, deliver));
    throw new TaskFailed("Once more.");
  });
  await assert.rejects(failing, TaskFailed);
  await retry;
  await deliver();
  assert.equal(await store.task(id).value("runs"), 4);
});

test("success waits for guarded writes and for sub-tasks, but not for another task's attempt", async () => {
  let [part, other] = [];
  const slow = (job) => sleep(50).then(() => job.save("a", 1));
  const running = store.task("starter").running({}, async (job) => {
    const done = await job.subtask("done");
    await done.running({}, () => {});
    part = await job.subtask("part");
    other = store.task("unrelated").running({}, (job) => job.step("late", () => running));
    store.task(part.id).running({}, slow);
    job.guard(store).update("started", () => sleep(200, 1), { default: 0 });
    refused(done.running({}, never), "task_completed");
  });
  await running;
  assert.deepEqual([(await client.getTask(part.id)).status, await store.value("started")], ["succeeded", 1]);
  await other;
});

test("a sub-task does not wait for a sibling that it begins, but their parent does", async () => {
  await store.task("stages").running({}, async (job) => {
    const [first, second] = [await job.subtask("first"), await job.subtask("second")];
    await first.running({}, () => void store.task(second.id).running({}, () => client.waitTask(first.id)));
  });
  assert.equal((await client.getTask("stages")).subtasks.succeeded, 2);
});

test("a guarded begin whose first reply was lost names no newer attempt", async (test) => {
  let sends = 0;
  const url = await standIn(test, (request, response) => {
    if (sends++ === 0) return request.socket.destroy();
    response.writeHead(409, { "content-type": "application/problem+json" });
    response.end(JSON.stringify({ code: "superseded", detail: "It was superseded.", newerAttempt: 2 }));
  });
  const remote = new StateClient({ url }).store();
  const running = remote.task("a", { attempt: 1 }).guard(remote.task("b")).running({}, never);
  await assert.rejects(running, (error) => error.code === "outcome_unknown" && !("newerAttempt" in error));
});

test("a stopped parent does not wait for a sub-task that hangs", async () => {
  const release = new AbortController();
  let hanging;
  const running = store.task("impatient").running({ lease: 1 }, async (job) => {
    hanging = (await job.subtask("part")).running({}, () => takeOver("impatient").then(() => aborted(release.signal)));
  });
  await refused(running, "superseded");
  release.abort();
  await hanging;
});

test("a retry does not fail for the late write of a listener that it sets off", async () => {
  const [emitter, task] = [new EventEmitter(), store.task("emitting")];
  let write;
  const failing = task.running({}, (job) => {
    emitter.on("row", () => {
      write = refused(job.save("a", 1), "superseded");
    });
    throw new TaskFailed("Once more.");
  });
  await assert.rejects(failing, TaskFailed);
  assert.equal(await task.running({}, () => emitter.emit("row")), true);
  await write;
});

test("the progress of an attempt that is over does nothing", async () => {
  let stale;
  const running = store.task("ticking").running({ lease: 1 }, async (job) => {
    await Promise.all([aborted(job.signal), takeOver("ticking")]);
    job.progress(0.5);
    stale = job;
  });
  await refused(running, "superseded");
  const done = await store.task("ticking").running({}, (job) => job);
  for (const job of [stale, done]) for (const fraction of [0.5, NaN]) job.progress(fraction);
  assert.throws(() => store.task("ticking", { attempt: done.attempt }).progress(1), /through the `job`/);
  assert.equal((await client.getTask("ticking")).progress, null);
});

test("a listing takes the kind of its entries", async () => {
  await store.save("kind::generic", 1);
  await store.task("kind", { attempt: 0 }).save("own", 1);
  await (await store.task("kind", { attempt: 0 }).subtask("part", { attempt: 0 })).save("below", 1);
  const ids = async (state, kind) => (await all(state.list("", { kind }))).map((entry) => entry.stateId);
  assert.deepEqual(await ids(store.task("kind")), ["own"]);
  assert.deepEqual((await ids(store.task("kind"), "all")).sort(), ["below", "own"]);
  const ofTasks = await ids(store, "task");
  assert.deepEqual([ofTasks.includes("own"), ofTasks.includes("kind::generic")], [true, false]);
});

test("a lock has one holder at a time, and its loss is noticed", async () => {
  const add = () =>
    store.lock("sum", {}, async (held) => held.save("sum", (await held.value("sum", { default: 0 })) + 1));
  await Promise.all([add(), add(), add()]);
  assert.equal(await store.value("sum"), 3);
  const broken = store.lock("sum", { lease: 1 }, async (held) => {
    await refused(store.lock("sum", { timeout: 0 }, never), "lock_held");
    await client.request("DELETE", "/stores/DefaultStateStore/locks/sum");
    if (!held.signal.aborted) await aborted(held.signal);
    await refused(held.save("sum", 0), "lock_lost");
  });
  await refused(broken, "lock_lost");
});
