// An attempt or a lock succeeds only if each of its writes has succeeded or been dismissed.

import assert from "node:assert/strict";
import { PassThrough, Readable, Writable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { dismiss, StateClient } from "taskstate";
import { all, client, refused, store } from "./support.js";

const endless = () => new Promise(() => {});
const broken = () => Promise.reject(new RangeError("The other system is down."));
const refusedSave = (state) => state.save("a", 1, { etag: "0" });
let tasks = 0;

/** Runs `work` as an attempt, which has to fail for the write that the pattern names, and not for good. */
async function failsFor(write, work) {
  const task = store.task(`fails-${++tasks}`);
  await refused(task.running({}, work), "write_failed", write);
  const { status, final } = await client.getTask(task.id);
  assert.deepEqual([status, final], ["failed", false]);
}

async function succeeds(work) {
  const task = store.task(`succeeds-${++tasks}`);
  await task.running({}, work);
  assert.equal((await client.getTask(task.id)).status, "succeeded");
}

/** A queue that calls each function in the context of whoever made the queue, and not of whoever added the function. */
function sharedQueue() {
  const jobs = new PassThrough({ objectMode: true });
  (async () => {
    for await (const [work, resolve] of jobs) resolve(work());
  })();
  return (work) => new Promise((resolve) => jobs.write([work, resolve]));
}

/** The usual pool, in which the second write fails after it has lost a race and while nothing awaits it. */
async function pool(state, write) {
  const running = new Set();
  let release;
  const released = new Promise((resolve) => {
    release = resolve;
  });
  const rows = [
    async () => await state.save("row::0", 0),
    async () => {
      await released;
      await write(state);
    },
  ];
  for (const row of rows) {
    const saving = row().finally(() => running.delete(saving));
    running.add(saving);
    if (running.size >= 2) await Promise.race(running);
  }
  release();
  while (running.size > 0) await state.find("row::0");
  await Promise.all(running);
}

test("a pool does not hide a failed write, whatever its cause", async () => {
  const writes = [
    [/save of "a"/, refusedSave],
    [/save of "row::0"/, (state) => state.save("row::0", 1, { createOnly: true })],
    [/save of "nan"/, (state) => state.save("nan", NaN)],
    [/patch of "absent"/, (state) => state.patch("absent", { merge: { a: 1 } })],
    [/upload of "file"/, (state) => state.upload("file", "no-such-file")],
    [
      /upload of "slow"/,
      (state) =>
        state.upload("slow", { [Symbol.asyncIterator]: () => ({ next: endless }) }, { signal: AbortSignal.timeout(1) }),
    ],
    [/transaction on "a"/, (state) => state.transaction([{ op: "delete", id: "a", etag: "0" }])],
  ];
  for (const [name, write] of writes) {
    await failsFor(name, (job) => pool(job, write));
    await failsFor(name, (job) => pool(client.store().task(job.id, { attempt: job.attempt }), write));
  }
  await failsFor(/step "map"/, (job) => pool(job, () => job.step("map", () => new Map())));
  await failsFor(/step "fetch"/, (job) => pool(job, () => job.step("fetch", broken)));
  await failsFor(/lock "a"/, (job) => pool(job, () => job.lock("a", {}, broken)));
  await failsFor(/save of "a"/, (job) => pool(job.guard(store), refusedSave));
  await failsFor(/attempt of .*part/, (job) => pool(job, async () => (await job.subtask("part")).running({}, broken)));
  const locked = store.task("pool", { attempt: 0 }).lock("pool", {}, (held) => pool(held, refusedSave));
  await refused(locked, "write_failed", /save of "a"/);
});

test("nothing else that catches an error hides it, and the attempt's error says what to do", async () => {
  const advice = /save of "a" failed.*`dismiss`/;
  await failsFor(advice, (job) => Promise.any([refusedSave(job), job.save("b", 1)]));
  await failsFor(advice, (job) => Promise.allSettled([refusedSave(job)]));
  await failsFor(advice, (job) => refusedSave(job).catch(() => {}));
  await failsFor(advice, (job) => refusedSave(job).catch(() => job.save("a", 1)));
  await failsFor(advice, (job) => job.step("saves", () => refusedSave(job)).catch(() => {}));
});

test("a dismissed error fails nothing, and stands for no other write's", async () => {
  await succeeds((job) => refusedSave(job).catch(dismiss));
  await succeeds((job) => void refusedSave(job).catch(dismiss));
  await succeeds((job) => job.update("a", () => Promise.reject("text"), { default: 0 }).catch(dismiss));
  await succeeds((job) => job.lock("a", {}, (held) => refusedSave(held).catch(dismiss)));
  await succeeds((job) => job.lock("a", {}, refusedSave).catch(dismiss));
  await succeeds(async (job) => (await job.subtask("part")).running({}, broken).catch(dismiss));
  await failsFor(/save of "b"/, (job) => Promise.allSettled([refusedSave(job).catch(dismiss), job.save("b", NaN)]));
  await failsFor(/step "forgotten"/, (job) => {
    Promise.race([job.step("forgotten", endless), job.step("loser", endless).catch(dismiss)]).catch(() => {});
  });
});

test("neither a stream nor a log that looks at an error dismisses it", async () => {
  const saving = (job) => new Writable({ objectMode: true, write: (_, __, done) => refusedSave(job).catch(done) });
  await failsFor(/save of "a"/, (job) => pipeline([1], saving(job)).catch(() => {}));
  await failsFor(/save of "a"/, (job) => refusedSave(job).catch((error) => `${error.code} ${JSON.stringify(error)}`));
});

test("one dismissal is enough for an error that has passed through steps and locks", async () => {
  for (const work of [broken, refusedSave]) {
    const nested = (job) => job.step("outer", () => job.lock("a", {}, () => job.step("inner", () => work(job))));
    await succeeds((job) => nested(job).catch(dismiss));
    await failsFor(/failed meanwhile/, (job) => nested(job).catch(() => {}));
  }
});

test("a step that succeeds does not make up for another that threw the same error", async () => {
  const down = broken();
  const step = (job, name) => job.step(name, () => down);
  down.catch(() => {});
  await failsFor(/step "b"/, (job) =>
    Promise.allSettled([step(job, "a").catch(() => job.step("a", () => 1)), step(job, "b")]),
  );
});

test("a step or a sub-task that succeeds makes up for its own earlier failures, and for no other's", async () => {
  const breaking = () => ({ [Symbol.asyncIterator]: () => ({ next: broken }) });
  const retried = (job, name) => job.stepFile("f", breaking).catch(() => job.stepFile(name, () => new Uint8Array(1)));
  await succeeds((job) => retried(job, "f"));
  await failsFor(/step "f"/, (job) => retried(job, "g"));
  const run = async (job, name, work) => (await job.subtask(name)).running({}, work);
  await succeeds((job) => run(job, "part", broken).catch(() => run(job, "part", () => {})));
  await failsFor(/attempt of .*part/, (job) => run(job, "part", broken).catch(() => run(job, "other", () => {})));
});

test("a step stores nothing after a failed write of its function, so a retry makes that write again", async () => {
  const ways = [(saving) => saving.catch(() => {}), (saving) => void saving.catch(() => {})];
  for (const [index, hide] of ways.entries()) {
    const task = store.task(`replayed-${index}`);
    const work = (value) => (job) => job.step("export", () => hide(job.save("report", value).then(() => {})));
    await refused(task.running({}, work(NaN)), "write_failed", /save of "report"/);
    await task.running({}, work(1));
    assert.equal(await task.value("report"), 1);
  }
});

test("a step's file is not stored after a write has failed while its source was read", async () => {
  const sources = [(rows) => rows, (rows) => Readable.from(rows), (rows) => ReadableStream.from(rows)];
  for (const [index, asSource] of sources.entries()) {
    for (const size of [1, 9_000_000]) {
      const task = store.task(`generated-${index}-${size}`);
      async function* rows(job, value) {
        yield new Uint8Array(size);
        job.save("count", value).catch(() => {});
      }
      const work = (value) => (job) => job.stepFile("export", () => asSource(rows(job, value)));
      await refused(task.running({}, work(NaN)), "write_failed", /save of "count"/);
      assert.equal((await task.running({}, work(1))).size, size);
      assert.equal(await task.value("count"), 1);
    }
  }
});

test("no step and no sub-task ends well without a write that a shared queue has made for it", async () => {
  const enqueue = sharedQueue();
  const ways = [
    (job, work) => job.step("export", work),
    async (job, work) => (await job.subtask("export")).running({}, work),
  ];
  for (const [index, run] of ways.entries()) {
    const task = store.task(`queued-${index}`);
    const work = (value) => (job) => run(job, () => enqueue(() => job.save("report", value).then(() => {}, String)));
    await refused(task.running({}, work(NaN)), "write_failed", /save of "report"/);
    await task.running({}, work(1));
    assert.equal(await task.value("report"), 1);
  }
});

test("a step that outlasts its attempt's failure is not stored without its write", async () => {
  const [enqueue, task] = [sharedQueue(), store.task("outlasting")];
  let step;
  const failing = task.running({}, (job) => {
    step = job.step("slow", () => failing.catch(() => enqueue(() => refusedSave(job).catch(String))));
    throw new RangeError();
  });
  await assert.rejects(failing, RangeError);
  await refused(step, "write_failed", /save of "a"/);
});

test("a step that succeeds makes up for the writes of its earlier tries", async () => {
  const enqueue = sharedQueue();
  const saving = (job, value) => job.step("export", () => enqueue(() => job.save("report", value).then(() => {})));
  await succeeds((job) => saving(job, NaN).catch(() => saving(job, 1)));
});

test("a step is stored although another throws while it runs, or a write had failed before", async () => {
  await succeeds(async (job) => {
    const earlier = await refusedSave(job).catch((error) => error);
    let begin;
    const failed = new Promise((resolve) => {
      begin = resolve;
    })
      .then(() => job.step("flaky", broken))
      .catch(String);
    await job.step("neighbour", () => begin() ?? failed);
    await job.step("flaky", () => 1);
    dismiss(earlier);
  });
});

test("a step's stream may break before it is read, and a step may retry a sub-task", async () => {
  const breaking = () => new PassThrough().destroy(new RangeError());
  await failsFor(/step "f"/, (job) => assert.rejects(job.stepFile("f", breaking), RangeError));
  await succeeds(async (job) => {
    const part = await job.subtask("part");
    await job.step("run", () => part.running({}, refusedSave).catch(() => part.running({}, () => {})));
  });
});

test("a step is stored only after the steps that it has begun", async () => {
  const race = (job) => Promise.race([job.step("loser", () => sleep(200, 2)), job.step("winner", () => 1)]);
  await succeeds(async (job) => {
    assert.equal(await job.step("outer", () => race(job)), 1);
    assert.equal(await job.value("step::loser"), 2);
  });
});

test("steps may begin their own steps through one queue, which runs them all in the first one's context", async () => {
  let enqueue;
  const inner = (job, key) => {
    enqueue ??= sharedQueue();
    return enqueue(() => job.step(`inner ${key}`, () => sleep(50 * key, key)));
  };
  await succeeds(async (job) => {
    const first = job.step("outer 0", () => inner(job, 0).then(() => sleep(100, 0)));
    while (!enqueue) await sleep(1);
    const others = [1, 8].map((key) => job.step(`outer ${key}`, () => inner(job, key)));
    assert.deepEqual(await Promise.all([first, ...others]), [0, 1, 8]);
  });
});

test("one dismissal is for one write, also where two have the same error", async () => {
  const signal = AbortSignal.abort();
  const both = (handle) => (job) =>
    Promise.all([job.save("a", 1, { signal }).catch(dismiss), job.save("b", 1, { signal }).catch(handle)]);
  await failsFor(
    /save of/,
    both(() => {}),
  );
  await succeeds(both(dismiss));
});

test("a step that was repeated, a failed read and the client's own retries are no failed writes", async () => {
  await succeeds((job) => job.step("flaky", broken).catch(() => job.step("flaky", () => 1)));
  await succeeds((job) => refused(job.get("absent"), "not_found"));
  await succeeds(async (job) => {
    await Promise.all([1, 2, 3, 4].map(() => job.update("sum", (sum) => sum + 1, { default: 0 })));
    assert.equal(await job.value("sum"), 4);
  });
});

test("a sub-task fails for its write through the parent's job, since a retry would not run it again", async () => {
  await failsFor(/save of "a"/, async (job) => {
    const part = await job.subtask("part");
    await part.running({}, () => refusedSave(job).catch(() => {})).catch(dismiss);
    assert.equal((await all(job.subtasks()))[0].status, "failed");
  });
});

test("a write counts for the attempt that it names, in whichever attempt's context a shared queue makes it", async () => {
  const named = (job) => new StateClient().store().task(job.id.toUpperCase(), { attempt: job.attempt });
  for (const handle of [(job) => job, (job) => job.guard(store), named]) {
    await succeeds((other) =>
      other.step("queue", () => {
        const enqueue = sharedQueue();
        return failsFor(/save of "a"/, (job) => enqueue(() => refusedSave(handle(job)).catch(String)));
      }),
    );
  }
});

test("a write that names no attempt counts for none", async () => {
  await succeeds((job) => job.step("cached", () => refused(refusedSave(store), "precondition_failed")));
});
