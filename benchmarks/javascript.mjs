// The JavaScript side of javascript.py. It reads a workload's name and count from each line, and prints its seconds.

import { createInterface } from "node:readline";
import { StateClient, TaskFailed } from "../packages/js/client/node.js";

const store = new StateClient().store();
const records = await store.value("records");
const file = new Uint8Array(10_000);
const numbers = (count) => Array.from({ length: count }, (_, number) => number);

const workloads = {
  async get(count) {
    for (const _ of numbers(count)) await store.value("small");
  },
  async save(count) {
    for (const _ of numbers(count)) await store.save("small", "v".repeat(1022));
  },
  async records(count) {
    for (const _ of numbers(count)) await store.save("records", records);
  },
  async list(count) {
    for await (const entry of store.list("row::", { values: true, limit: count })) entry.value;
  },
  async files(count) {
    await Promise.all(numbers(count).map((number) => store.upload(`file::${number}`, file)));
    await Promise.all(numbers(count).map((number) => store.downloadBytes(`file::${number}`)));
  },
  async steps(count) {
    const retry = new TaskFailed("to be retried");
    const attempt = store.task("steps").running({ keepError: false }, async (job) => {
      for (const number of numbers(count)) await job.step(`n${number}`, () => "v".repeat(1022));
      throw retry;
    });
    await attempt.catch((error) => {
      if (error !== retry) throw error;
    });
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, count] = line.split(" ");
  const began = performance.now();
  await workloads[name](Number(count));
  console.log((performance.now() - began) / 1000);
}
