// Runs attempts whose writes fail unseen, in a process that outlives an unhandled rejection in the way that is named.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { StateClient } from "taskstate";
import { client, store } from "./support.js";

const event = process.argv[2];
const heard = [];
if (event) process.on(event, (error) => heard.push(error));

const refusedSave = (job) => job.save("a", 1, { etag: "0" });
/** Returns once the writes before it have failed, while the attempt's function is still running. */
const later = (job) => job.save("b", 1).then(() => sleep(50));

const named = (job) => new StateClient().store().task(job.id, { attempt: job.attempt });
const endless = () => new Promise(() => {});
const replace = () => Promise.reject(new Error("A row was not saved."));

const rootCause = (error) => (error.code === "write_failed" ? rootCause(error.cause) : Promise.reject(error));

const ATTEMPTS = {
  early: [(job) => void refusedSave(job), { code: "precondition_failed" }],
  chained: [(job) => void refusedSave(job).then(() => {}), { code: "precondition_failed" }],
  callback: [(job) => [1].forEach(async () => void (await refusedSave(job))), { code: "precondition_failed" }],
  misspelt: [(job) => void job.save("a", 1, { eTag: "0" }), { code: "invalid_request" }],
  amount: [(job) => void job.increment("a", undefined), { code: "invalid_request" }],
  guarded: [(job) => void refusedSave(job.guard(store)), { code: "precondition_failed" }],
  locked: [(job) => job.lock("a", {}, (held) => void refusedSave(held)), { code: "precondition_failed" }],
  thrown: [(job) => void job.update("a", () => Promise.reject("text"), { default: 0 }), /text/],
  step: [(job) => void job.step("a", endless), { code: "block_ended" }],
  replaced: [(job) => void refusedSave(job).catch(replace), { code: "precondition_failed" }],
  any: [(job) => void Promise.any([refusedSave(job)]), { code: "precondition_failed" }],
  named: [(job) => void refusedSave(named(job)), { code: "precondition_failed" }],
  namedstep: [(job) => void named(job).step("a", endless), { code: "block_ended" }],
  report: [(job) => void client.reportTask(job.id, "done", { attempt: job.attempt }), { code: "invalid_request" }],
  input: [(job) => job.subtask("a").then((part) => void part.save("a", 1)), /name its attempt/],
  subtask: [(job) => job.subtask("a").then((part) => void part.running({}, replace)), /A row/],
  byid: [(job) => job.subtask("a").then(({ id }) => void store.task(id).running({}, replace)), /A row/],
};

for (const [name, [write, error]] of Object.entries(ATTEMPTS)) {
  for (const [when, rest] of Object.entries({ goes: later, ends: () => {} })) {
    const id = `${name}-${when}`;
    const running = store.task(id).running({}, async (job) => {
      await write(job);
      await rest(job);
    });
    await assert.rejects(running, { code: "write_failed" }, id);
    await assert.rejects(running.catch(rootCause), error, id);
    assert.equal((await client.getTask(id)).status, "failed");
  }
}
assert.equal(heard.length, event ? 2 * Object.keys(ATTEMPTS).length : 0);

await store.task("no-failed-write").running({}, (job) => {
  Promise.reject(new Error("This may be another task's."));
  return later(job);
});
