// A worker in TypeScript. It fetches pages as steps, streams them into a report, and completes its task. Each run is
// an attempt: it resumes where the last one stopped, and if that one is still running, its writes are refused.
//
//     export TASKSTATE_URL=http://127.0.0.1:7071
//     export TASKSTATE_TOKEN=$(taskstate token create --name export --scopes state:read,state:write,tasks:write)
//     npm install && npm run build && node dist/worker.js export-12

import { setTimeout as sleep } from "node:timers/promises";
import { StateClient, StateError, type Task } from "taskstate";

const PAGES = 5;

/** Stands for a call to another system. The signal ends it once the attempt is over. */
async function fetchPage(page: number, signal: AbortSignal): Promise<string> {
  console.log(`fetching page ${page}`);
  await sleep(10, undefined, { signal });
  return `${page},customer-${page},shipped\n`;
}

async function* pages(job: Task): AsyncGenerator<string> {
  for (let page = 0; page < PAGES; page++) {
    job.progress(page / PAGES, `page ${page} of ${PAGES}`);
    yield await job.step(`page-${page}`, () => fetchPage(page, job.signal));
  }
}

/** Whether a queue's message needs no further delivery, although its attempt ended in this error. */
function isSettled(error: StateError): boolean {
  return ["task_completed", "task_canceled"].includes(error.code) || error.newerAttempt !== undefined;
}

const task = new StateClient().store().task(process.argv[2] ?? "export-12");
try {
  const report = await task.running({ cleanupAfter: { succeeded: 0 } }, (job) =>
    job.upload("report", pages(job), { contentType: "text/csv", keepAfterTask: true }),
  );
  console.log(`kept ${report.stateId}, of ${report.size} bytes`);
} catch (error) {
  if (!(error instanceof StateError && isSettled(error))) throw error;
  console.log(`nothing to do: ${error.code}`);
}
