// Works through a proxy that misbehaves. The test that runs it then looks at what the server holds.

import assert from "node:assert/strict";
import { StateClient } from "taskstate";

const store = new StateClient({ retries: 30 }).store();
const times = (count, work) => Promise.all(Array.from({ length: count }, (_, index) => work(index)));
const sums = [];

await times(20, async (worker) => {
  for (let turn = 0; turn < 50; turn++) sums.push(await store.increment("count"));
  await store.save(`created::${worker}`, worker, { createOnly: true });
  assert.equal(await store.value(`created::${worker}`, { default: "forged" }), worker);
  await store.transaction([{ op: "patch", id: "transactions", increment: 1 }]);
  await store.task(`task-${worker}`).running({}, async (job) => {
    assert.equal(await job.step("step", () => worker), worker);
    await job.upload("file", Buffer.alloc(worker * 20_000, worker), { createOnly: true });
    assert.ok(Buffer.alloc(worker * 20_000, worker).equals(await job.downloadBytes("file")));
    await job.lock("lock", {}, (held) => held.increment("locked"));
  });
});
await times(3, (index) => store.save(`large::${index}`, "x".repeat(200_000), { createOnly: true }));
await store.save("merged", { text: "x".repeat(1_200_000) });
await times(3, (index) => store.patch("merged", { merge: { [index]: index } }));
assert.deepEqual(Object.keys(await store.value("merged")), ["0", "1", "2", "text"]);
assert.equal(new Set(sums).size, 1000);
