/** @import { Session } from "../http/session.js" */
/** @import { WaitOptions } from "../types.js" */

import { items } from "../entries/reading.js";
import { states } from "../entries/waiting.js";
import { StateError, shown, TaskFailed } from "../errors.js";
import { taskPath } from "../ids.js";

/**
 * Returns once all of a task's sub-tasks have succeeded.
 * @param {Session} session
 * @param {string} taskId
 * @param {WaitOptions} options
 */
export async function waitSubtasks(session, taskId, options) {
  const path = taskPath(taskId);
  for await (const summary of states(
    session,
    `${path}/subtask-summary`,
    options,
    `the sub-tasks of ${shown(taskId)}`,
  )) {
    if (!summary) throw new StateError("not_found", `There is no task ${shown(taskId)}.`);
    if (summary.outcome === "succeeded") return;
    if (summary.outcome === "pending") continue;
    for await (const subtask of items(session, `${path}/subtasks`, { status: summary.outcome })) {
      if (!subtask.final && subtask.status !== "canceled") continue;
      const fate = subtask.final ? "has failed for good" : "was canceled";
      // A retry of the parent cannot change that, so it fails for good too.
      const reason = `The sub-task ${shown(subtask.taskId)} ${fate}. ${subtask.failure ?? ""}`.trim();
      throw new TaskFailed(reason, { retry: false, cause: subtask });
    }
    // That sub-task may have been reopened meanwhile, or removed after the task had closed.
    if (["running", "done"].includes((await session.fetch("GET", path)).cleanup.status)) {
      throw new StateError("task_closed", `The task ${shown(taskId)} was cleaned up before its sub-tasks succeeded.`);
    }
  }
}
