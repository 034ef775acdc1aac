/** @import { Page, Place, Schemas, Task } from "./types.js" */
/** @import { Options } from "./http.js" */

import { hasCode } from "../client/errors.js";
import { inPath, taskPath } from "../client/ids.js";
import { now } from "../lib/clock.js";
import { call, collect, send } from "./http.js";
import { placePath } from "./keys.js";
import { ALL_TENANTS, tenantOf } from "./tenants.js";

/** A worker that reports progress, and has not for this long, is marked as hung. */
const HUNG_AFTER_MS = 10 * 60_000;

/** @typedef {"stale" | "hung" | "unattended" | "overdue"} Trouble */

/** @param {Task} task */
export const isOpen = (task) => task.status === "created" || task.status === "running";

/** Its deadline has passed. @param {Task} task */
export const isClosed = (task) => task.cleanup.status === "running" || task.cleanup.status === "done";

/** Its newest attempt holds the lease. @param {Task} task */
export const hasWorker = (task) => isOpen(task) && task.leaseExpiresAt !== null && !task.stale;

/** When the newest attempt last reported progress, or else began. @param {Task} task */
export const lastProgress = (task) => task.progressAt ?? task.attempts.at(-1)?.started;

/** What keeps a task from getting on, if anything. @param {Task} task @returns {Trouble | null} */
export function troubleOf(task) {
  if (task.overdue) return "overdue";
  if (task.stale) return "stale";
  if (!isOpen(task) || task.attempt === null) return null;
  if (!hasWorker(task)) return "unattended";
  const { created, running, failed, final } = task.subtasks;
  const isWaiting = created + running + failed > final;
  const reportsProgress = task.attempts.some((attempt) => attempt.progressAt);
  return reportsProgress && !isWaiting && now() - Date.parse(lastProgress(task) ?? "") > HUNG_AFTER_MS ? "hung" : null;
}

/** @param {string} tenant @param {string} id @param {AbortSignal} [signal] @returns {Promise<Task>} */
export const getTask = (tenant, id, signal) => call("GET", taskPath(id), { tenant, signal });

/**
 * @param {string} tenant
 * @param {Options["query"]} query
 * @param {number} wanted
 * @param {AbortSignal} signal
 * @param {number} [mostPages]
 * @returns {Promise<Page<Task>>}
 */
export function listTasks(tenant, query, wanted, signal, mostPages) {
  const allTenants = tenant === ALL_TENANTS || null;
  return collect("/tasks", { tenant, query: { ...query, allTenants }, signal }, wanted, mostPages);
}

/** @param {Task} parent @param {Options["query"]} query @param {number} wanted @param {AbortSignal} signal @returns {Promise<Page<Task>>} */
export const listSubtasks = (parent, query, wanted, signal) =>
  collect(`${taskPath(parent.taskId)}/subtasks`, { tenant: tenantOf(parent), query, signal }, wanted);

/**
 * Holds only if the task is still as it was seen.
 * @param {Task} seen
 * @param {Schemas["TaskBody"]} body
 * @param {AbortSignal} signal
 */
export async function reportTask(seen, body, signal) {
  const json = { ...body, ifVersion: seen.version };
  await send("PUT", taskPath(seen.taskId), { tenant: tenantOf(seen), json, signal }).catch((error) => {
    throw hasCode(error, "precondition_failed") ? taskChanged() : error;
  });
}

export const taskChanged = () =>
  new Error("Nothing was done, because the task changed after you opened this. Close this to see it as it is now.");

/** Its record, its sub-tasks and all their entries. @param {Task} task @param {boolean} dryRun @param {AbortSignal} [signal] */
export async function removeTask(task, dryRun, signal) {
  const total = { tasks: 0, entries: 0, bytes: 0 };
  /** @type {string | null} */
  let cursor = null;
  do {
    /** @type {Schemas["RemovalStep"]} */
    const part = await call("DELETE", taskPath(task.taskId), {
      tenant: tenantOf(task),
      query: { dryRun, cursor },
      signal,
    });
    total.tasks += part.tasks;
    total.entries += part.entries;
    for (const store of Object.values(part.stores)) total.bytes += store.bytes;
    cursor = part.cursor;
  } while (cursor);
  return total;
}

/** @param {Place} place @param {number} wanted @param {AbortSignal} signal @returns {Promise<Page<Schemas["Lock"]>>} */
export const listLocks = (place, wanted, signal) =>
  collect(`${placePath(place)}/locks`, { tenant: place.tenant, signal }, wanted);

/**
 * Breaks only the acquisition that was shown, and says whether that still held the lock.
 * @param {Place} place
 * @param {Schemas["Lock"]} lock
 * @param {AbortSignal} signal
 */
export async function breakLock(place, { name, fence }, signal) {
  const path = `${placePath(place)}/locks/${inPath(name)}`;
  const { headers } = await send("DELETE", path, { tenant: place.tenant, query: { fence }, signal });
  return headers["x-deleted"] === "true";
}
