// Runs a function as an attempt of a task, and reports how it ended.

/** @import { Session } from "../http/session.js" */
/** @import { RunningOptions, TaskInfo } from "../types.js" */

import { hasCode, STOPS, StateError, shown, TaskFailed } from "../errors.js";
import { WriteName } from "../http/write-names.js";
import { taskPath } from "../ids.js";
import { reportFields } from "../options.js";
import { platform } from "../platforms/current.js";
import { onAbort } from "../timing.js";
import { Attempt } from "./attempt.js";
import { runInside } from "./context.js";
import { failureReport, keepError } from "./failures.js";

/** These tell a caller what to do with its queue's message, so they must concern the attempt's own task. */
const VERDICTS = [...STOPS, "task_completed", "no_more_attempts"];

/**
 * @template T
 * @param {Session} caller
 * @param {string} taskId As it was typed.
 * @param {string} scope The path of the task's state.
 * @param {RunningOptions} options
 * @param {(attempt: Attempt, session: Session) => T} work
 */
export async function runAttempt(caller, taskId, scope, options, work) {
  const { lease = 60, worker = platform.worker, takeOver, maxAttempts, timeLimit, stallAfter, signal } = options;
  const json = { lease, worker, takeOver, maxAttempts, timeLimit, stallAfter, ...reportFields(options) };
  const path = taskPath(taskId);
  // The signal does not cut this request short, since that could leave an attempt which nobody ends.
  caller.until(signal).signal?.throwIfAborted();
  const task = await beginAttempt(caller, taskId, json);

  // Once it has begun, a sub-task's attempt goes on whatever becomes of its parent's.
  const session = caller.guardedBy?.isAbove(task.taskId) ? caller.unguarded() : caller;
  const attempt = new Attempt(session, task.taskId, task.attempt ?? 0, caller.guardedBy);
  Object.assign(attempt, { incarnation: task.incarnation, steps: new Map() });
  const own = attempt.bound(session);
  const report = (/** @type {object} */ body) => own.call("PUT", path, { json: body, name: new WriteName() });
  const stopListening = onAbort(signal, () => attempt.abort(signal?.reason));
  const ended = new AbortController();
  const heartbeats = attempt.keepAlive(lease, ended.signal);

  let result;
  try {
    result = await attempt
      .run(() => {
        attempt.signal.throwIfAborted();
        return runInside(attempt, () => work(attempt, session));
      })
      .finally(() => {
        stopListening();
        ended.abort();
        return heartbeats;
      });
    // A function that returns because it was told to stop has not done its work.
    signal?.throwIfAborted();
  } catch (failure) {
    // The details go first, since the report may begin the cleanup.
    if (options.keepError !== false && !attempt.stoppedBy) await keepError(own, scope, task, failure);
    const refusal = await report(failureReport(failure)).then(
      () => undefined,
      (error) => (hasCode(error, ...STOPS) ? error : attempt.stoppedBy),
    );
    if (refusal) throw refusal === failure ? refusal : Object.assign(refusal, { cause: failure });
    if (failure instanceof StateError && VERDICTS.includes(failure.code)) {
      throw new TaskFailed(`A request that was not made through this \`job\` was refused: ${failure.message}`, {
        cause: failure,
      });
    }
    throw failure;
  }
  await report({ status: "succeeded" });
  return result;
}

/**
 * @param {Session} caller
 * @param {string} taskId As it was typed.
 * @param {object} json
 * @returns {Promise<TaskInfo>}
 */
async function beginAttempt(caller, taskId, json) {
  try {
    return await caller.fetch("POST", `${taskPath(taskId)}/attempts`, { json, name: new WriteName() });
  } catch (error) {
    if (!(caller.guardedBy && hasCode(error, "superseded"))) throw error;
    // The refusal's `newerAttempt` is of the guard's task, and would tell a consumer to drop this task's message.
    throw new StateError(
      "superseded",
      `No attempt of ${shown(taskId)} was begun, because the call came from an attempt of ` +
        `${shown(caller.guardedBy.taskId)} that has been stopped. ${Object(error).message} ` +
        "If the caller is a queue's consumer, start it outside that attempt's function. " +
        "If it is a retry that shares a pool with that attempt, take the handle from `job.subtask(name)`.",
    );
  }
}
