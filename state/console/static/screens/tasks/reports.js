// What the dialogs that report on a task share.

/** @import { Schemas, Task } from "../../api/types.js" */

import { reportTask } from "../../api/tasks.js";
import { tenantOf } from "../../api/tenants.js";
import { reload } from "../../lib/router.js";
import { toast } from "../../ui/states.js";

export const WHAT_GOES = "At that deadline its entries are deleted, in every store, but for those marked as kept.";

/** @param {Task} task */
export const ownerOf = (task) => ({ tenant: tenantOf(task), task: task.taskId });

/** The field that sets one status's delay, and leaves the others'. @param {Task} task @param {string} status @param {number} seconds */
export function withDelay({ cleanupStateAfterSeconds: own }, status, seconds) {
  const delays = typeof own === "number" ? { succeeded: own, failed: own, canceled: own } : own;
  return { cleanupStateAfterSeconds: { ...delays, [status]: seconds } };
}

/** @param {Task} task @param {Schemas["TaskBody"]} body @param {AbortSignal} signal */
export async function report(task, body, signal) {
  await reportTask(task, body, signal);
  toast(body.status === task.status ? "The deadline is changed." : `The task is now ${body.status}.`);
  reload();
}
