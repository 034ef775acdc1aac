import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import { ExactNumber, exact, RawJson, StateClient } from "taskstate";
import { all, client, refused, standIn, store } from "./support.js";

test("conditions, patches and transactions", async () => {
  const { etag } = await store.save("order::7", { a: 1 }, { createOnly: true, tags: { x: "y" }, ttl: 59.5 });
  await refused(store.save("order::7", 2, { createOnly: true }), "precondition_failed");
  await refused(store.save("order::7", 2, { eTag: etag }), "invalid_request", /no option "eTag"/);
  const patched = await store.patch("order::7", { merge: { b: 2 }, etag });
  assert.deepEqual([patched.value, patched.ttl], [{ a: 1, b: 2 }, 60]);
  await refused(store.delete("order::7", { etag }), "precondition_failed");
  const save = { op: "save", id: "order::7::lines", value: [1] };
  await assert.rejects(store.transaction([save, { op: "check", id: "order::7", etag }]), { operationIndex: 1 });
  const results = await store.transaction([save, { op: "get", id: "order::7::none" }]);
  assert.deepEqual([results[0].entry.value, results[1].status], [[1], 404]);
  assert.deepEqual([await store.delete("order::7"), await store.delete("order::7")], [true, false]);
  assert.deepEqual([await store.find("order::7"), await store.value("order::7", { default: 0 })], [null, 0]);
  for (const _ of [1, 2]) assert.equal(await store.increment("once", 1, { idempotencyKey: "message é" }), 1);
  await refused(store.increment("once", undefined), "invalid_request");
  await refused(store.delete("once", { etag: undefined }), "invalid_request", /etag/);
  await refused(store.transaction([{ op: "delete", id: "once", etag: undefined }]), "invalid_request", /etag/);
});

test("updates side by side lose nothing", async () => {
  const add = (number) => store.update("list", (list) => [...list, number], { default: [] });
  await Promise.all([1, 2, 3, 4].map(add));
  assert.deepEqual((await store.value("list")).sort(), [1, 2, 3, 4]);
  await refused(
    store.update("list", (list) => void list.pop()),
    "invalid_request",
    /must return/,
  );
});

test("any id names its own entry, and what is no id is refused", async () => {
  const ids = [".", "..", "%41", "a", "a/b?c#d", " é😀 ", "x.", exact("A::b"), 7, 2n ** 64n];
  const task = store.task("..", { attempt: 0 });
  for (const id of ids) await task.save(id, `${id}`);
  for (const id of ids) assert.equal(await task.value(id), `${id}`);
  assert.equal((await all(task.list())).length, ids.length);
  assert.equal((await all(task.list("%4")))[0].stateId, "%41");
  for (const id of ["\ud800", "", undefined, null, 1.5, 2 ** 53, {}, "a\n"])
    await refused(task.save(id, 1), "invalid_key");
  await refused(task.get(Promise.resolve("a")), "invalid_key", /await/);
  assert.throws(() => store.task(undefined), { code: "invalid_key" });
});

test("no number is rounded on its way out and back", async () => {
  const text =
    '{"id":636341866924868914,"sum":0.10000000000000000001,"far":1e999,"near":1e-999,"text":" 12345678901234567"}';
  await store.save("numbers", new RawJson(text));
  const { value } = await store.update("numbers", (same) => same);
  assert.equal((await store.value("numbers", { raw: true })).text, text);
  assert.deepEqual([value.id, value.sum], [636341866924868914n, new ExactNumber("0.10000000000000000001")]);
  assert.throws(() => value.sum + 1, /would round/);
  const plain = [0.1 + 0.2, 2 ** 53, 2 ** 60, 1e21, 5e-324, -Number.MAX_VALUE, Number.MAX_SAFE_INTEGER];
  await store.save("plain", plain);
  assert.deepEqual(await store.value("plain"), plain);
  await store.save("count", Number.MAX_SAFE_INTEGER);
  assert.equal(await store.increment("count", 2), 2n ** 53n + 1n);
});

test("what JSON would lose is refused, and a value is saved as it was at the call", async () => {
  const circle = {};
  circle.self = circle;
  const lossy = [undefined, NaN, [undefined], Array(1), new Map(), new Set(), Buffer.of(1), new Date(NaN), () => 1];
  for (const value of [...lossy, circle, "\udc00", new Error(), Symbol()])
    await refused(store.save("bad", value), "invalid_request");
  await refused(store.save("bad", { rows: [Promise.resolve()] }), "invalid_request", /"rows.0".*await/);
  await refused(store.transaction([{ op: "save", id: "bad" }]), "invalid_request");
  const value = { at: new Date(0), absent: undefined, ["__proto__"]: 1 };
  const saving = store.save("dated", value);
  value.at = null;
  await saving;
  assert.equal(JSON.stringify(await store.value("dated")), '{"at":"1970-01-01T00:00:00.000Z","__proto__":1}');
});

test("values past the body limit", async () => {
  const text = "é".repeat(700_000);
  assert.equal((await store.save("large::1", { text })).value.text, text);
  await store.update("large::1", (value) => ({ ...value, id: 2n ** 60n }));
  await store.transaction([{ op: "save", id: "large::1::copy", value: text }]);
  const listed = await all(store.list("large::", { values: true }));
  assert.deepEqual(
    listed.map((entry) => entry.value),
    [{ text, id: 2n ** 60n }, text],
  );
  assert.doesNotMatch(inspect(listed), /http:/);
  await refused(store.save("large::2", "x".repeat(33 * 2 ** 20)), "too_large");
});

test("a merge of any size applies once, and keeps its condition", async () => {
  const text = "x".repeat(1_200_000);
  const { etag } = await store.save("merged", { text, id: 2n ** 60n, inner: { gone: 1, kept: 2 } });
  await Promise.all(
    ["a", "b"].map((name) => store.patch("merged", { merge: { [name]: text, inner: { gone: null } } })),
  );
  await refused(store.patch("merged", { merge: { id: 1 }, etag }), "precondition_failed");
  await refused(store.patch("never merged", { merge: { text } }), "not_found");
  assert.deepEqual(await store.value("merged"), { text, id: 2n ** 60n, inner: { kept: 2 }, a: text, b: text });
});

test("a merge of any size takes an idempotency key, and leaves the other members' text", async () => {
  const text = "x".repeat(1_200_000);
  await store.save("keyed", new RawJson(`{"text":"${text}","float":1.0,"2":0,"1":{"__proto__":1}}`));
  for (const [idempotencyKey, merge] of Object.entries({ small: { n: 1 }, large: { n: text } })) {
    assert.equal((await store.patch("keyed", { merge, idempotencyKey })).value.n, merge.n);
    await store.patch("keyed", { merge: { n: 2 } });
    await store.patch("keyed", { merge, idempotencyKey });
    const stored = (await store.value("keyed", { raw: true })).text;
    assert.equal(stored.replace(text, ""), '{"text":"","float":1.0,"2":0,"1":{"__proto__":1},"n":2}');
  }
});

test("a transaction gets and merges values of any size, all together or not at all", async () => {
  const text = "x".repeat(1_200_000);
  await store.save("both::x::a", { text });
  await store.save("both::x::small", { n: 1 });
  const operations = [
    { op: "patch", id: "both::x::a", merge: { n: 1 } },
    { op: "patch", id: "both::x::a", merge: { more: text, text: null } },
    { op: "get", id: "both::x::a" },
    { op: "get", id: "both::x::small" },
    { op: "save", id: "both::x::b", value: { n: 2 } },
    { op: "patch", id: "both::x::b", merge: { text } },
    { op: "get", id: "both::x::none" },
  ];
  const unmet = { op: "check", id: "both::x::none", exists: true };
  await assert.rejects(store.transaction([...operations, unmet]), { operationIndex: 7 });
  assert.deepEqual([await store.value("both::x::a"), await store.find("both::x::b")], [{ text }, null]);
  const values = async (all) => (await store.transaction(all)).map(({ entry }) => entry?.value);
  const [a, b] = [
    { n: 1, more: text },
    { n: 2, text },
  ];
  assert.deepEqual(await values(operations), [{ text, n: 1 }, a, a, { n: 1 }, { n: 2 }, b, undefined]);
  assert.deepEqual(await values(["a", "b"].map((id) => ({ op: "get", id: `both::x::${id}` }))), [a, b]);
});

test("an ordinary value is written as it is beside one that needs care", async () => {
  const numbers = [-0, 1e-5, 9e-6, 0.5, 2 ** 53 - 1, 2 ** 53, 1e21];
  for (const value of [...numbers, "\\ud800", "😀\n", new Date(0), { a: undefined, b: [{}] }, { toJSON: () => 1 }]) {
    await store.transaction([
      { op: "save", id: "text::x::alone", value: [value] },
      { op: "save", id: "text::x::beside", value: [value, 1n] },
    ]);
    const [alone, beside] = await Promise.all(
      ["alone", "beside"].map((id) => store.value(`text::x::${id}`, { raw: true })),
    );
    assert.equal(alone.text, beside.text.replace(/,1]$/, "]"));
  }
  await refused(store.save("bad", { "\ud800": 1 }), "invalid_request", /lone surrogate/);
});

test("a copy does not turn an exact number into an object", () => {
  assert.throws(() => structuredClone(new ExactNumber("0.10000000000000000001")), { name: "DataCloneError" });
});

test("listing and waiting", async () => {
  const second = store.waitFor("part::2", { until: ({ value }) => value.n === 2 });
  for (const n of [1, 2, 3]) await store.save(`part::${n}`, { n });
  assert.deepEqual((await second).value, { n: 2 });
  const found = await all(store.list("part::", { where: { n: { lt: 3 } }, reverse: true, limit: 1 }));
  assert.deepEqual(
    found.map((entry) => entry.stateId),
    ["part::2"],
  );
  assert.throws(() => store.list("part::", { where: { n: undefined } }), /undefined/);
  const changes = store.watch("part::1");
  assert.deepEqual((await changes.next()).value.value, { n: 1 });
  await store.delete("part::1");
  assert.equal((await changes.next()).value, null);
  await refused(store.waitFor("never", { timeout: 0.05 }), "timeout");
  await assert.rejects(store.waitFor("never", { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  await assert.rejects(store.save("never", 1, { signal: AbortSignal.abort() }), { name: "AbortError" });
  assert.equal(await store.find("never"), null);
});

test("a foreign reply is no answer, and a body that stalls times out", async (t) => {
  let [answer, writes] = [null, 0];
  const url = await standIn(t, (request, response) => {
    if (request.method !== "GET") writes++;
    answer(request, response);
  });
  const other = new StateClient({ url, retries: 1, timeout: 0.5 }).store();
  answer = (_, response) => response.writeHead(404).end('{"code":"not_found","detail":"Forged."}');
  await refused(other.find("a"), "unavailable", /not from a taskstate app/);
  answer = (_, response) => response.end("<html>Sign in</html>");
  await refused(other.find("a"), "misconfigured");
  await refused(other.increment("a"), "outcome_unknown");
  assert.equal(writes, 1);
  answer = ({ headers }, response) =>
    response.writeHead(200, { "x-client-request-id": headers["x-client-request-id"] }).write("{");
  await refused(other.find("a"), "unavailable", /silent/);
});

test("nothing shows the token", async () => {
  const token = process.env.TASKSTATE_TOKEN;
  const shown = inspect([client, store, store.task("a")], { depth: null, showHidden: true });
  assert.ok(!shown.includes(token));
  for (const options of [token, { token: `${token}\n.` }, { url: `http://a:${token}@127.0.0.1` }]) {
    assert.throws(
      () => new StateClient(options),
      (error) => !inspect(error).includes(token.slice(0, 60)),
    );
  }
});
