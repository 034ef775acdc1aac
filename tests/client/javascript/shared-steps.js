// The same steps as `shared_steps` in test_javascript.py. It prints the names of those that ran, and then the step key.

import assert from "node:assert/strict";
import { ExactNumber, StateClient, TaskFailed } from "taskstate";

const ARGUMENTS = [
  { "😀": 1, "\uffff": 2, b: [1, 0.1, 1e-6, 1e-5, 1e16, 2 ** 53, null], 10: 2n ** 64n, 9: 'é\n\u007f\u2028"' },
  Buffer.from("bytes"),
];
const RESULTS = {
  "A::b~3A:": { id: 636341866924868914n, sum: new ExactNumber("0.10000000000000000001") },
  ["é".repeat(65)]: null,
  "line\n": Uint8Array.of(0, 255),
  large: "x".repeat(1_500_000),
  ...(process.argv[3] === "huge" && { huge: "x".repeat(32 * 2 ** 20) }),
};

const ran = [];
const noting = (name, result) => () => {
  ran.push(name);
  return result;
};
const running = new StateClient()
  .store()
  .task(process.argv[2])
  .running({}, async (job) => {
    for (const [name, result] of Object.entries(RESULTS)) {
      assert.deepEqual(await job.step(name, noting(name, result), ...ARGUMENTS), result);
    }
    const file = await job.stepFile("file", noting("file", [Buffer.alloc(200_000, "f")]));
    assert.equal(await job.step("size", noting("size", file.size), file, job), 200_000);
    assert.equal(await job.step("entry", noting("entry", 1), await job.get("input")), 1);
    console.log(JSON.stringify([ran, await job.stepKey("A::b~3A:")]));
    throw new TaskFailed("Leave the steps for the next attempt.");
  });
await assert.rejects(running, TaskFailed);
