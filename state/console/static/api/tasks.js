/** @import { Page, Place, Schemas, Task } from "./types.js" */
/** @import { Options } from "./http.js" */

import { hasCode } from "../client/errors.js";
import { inPath, segmentText, taskPath } from "../client/ids.js";
import { now } from "../lib/clock.js";
import { call, collect, send } from "./http.js";
import { placePath, SUBTASK } from "./keys.js";
import { ALL_TENANTS, tenantOf } from "./tenants.js";

/** A worker that reports progress is marked as hung after this long without progress or a write. */
const HUNG_AFTER_MS = 10 * 60_000;
const SEARCHED_PAGES = 20;
const SEARCHED_IN_A_PAGE = 1000;

/** @typedef {"stale" | "hung" | "unattended" | "overdue"} Trouble */

/** @param {Task} task */
export const isOpen = (task) => task.status === "created" || task.status === "running";

/** Its deadline has passed. @param {Task} task */
export const isClosed = (task) => task.cleanup.status === "running" || task.cleanup.status === "done";

/** Its newest attempt holds the lease. @param {Task} task */
export const hasWorker = (task) => isOpen(task) && task.leaseExpiresAt !== null && !task.stale;

/** @param {Task} task */
export const hasSubtasks = (task) => Object.values(task.subtasks).some(Boolean);

/** Some of its sub-tasks may yet succeed. @param {Task} task */
export const isWaiting = ({ subtasks: { created, running, failed, final } }) => created + running + failed > final;

/** What keeps a task from getting on, if anything. @param {Task} task @returns {Trouble | null} */
export function troubleOf(task) {
  if (task.overdue) return "overdue";
  if (task.stale) return "stale";
  if (!isOpen(task) || task.attempt === null) return null;
  if (!hasWorker(task)) return "unattended";
  const reportsProgress = task.attempts.some((attempt) => attempt.progressAt);
  return reportsProgress && !isWaiting(task) && now() - Date.parse(task.workedAt ?? "") > HUNG_AFTER_MS ? "hung" : null;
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

/**
 * @param {Task} parent
 * @param {Options["query"]} query
 * @param {number} wanted
 * @param {AbortSignal} signal
 * @param {number} [mostPages]
 * @returns {Promise<Page<Task>>}
 */
export const listSubtasks = (parent, query, wanted, signal, mostPages) =>
  collect(`${taskPath(parent.taskId)}/subtasks`, { tenant: tenantOf(parent), query, signal }, wanted, mostPages);

/**
 * Filters a listing by what the API cannot. It takes whole pages until it has enough, or gives up with a cursor.
 * @param {(cursor: string | null, limit: number) => Promise<Page<Task>>} readPage
 * @param {string | null} cursor
 * @param {(task: Task) => boolean} matches
 * @param {number} wanted
 * @returns {Promise<Page<Task>>}
 */
export async function searchTasks(readPage, cursor, matches, wanted) {
  const items = [];
  let pages = 0;
  do {
    const page = await readPage(cursor, SEARCHED_IN_A_PAGE);
    items.push(...page.items.filter(matches));
    cursor = page.cursor;
  } while (cursor && items.length < wanted && ++pages < SEARCHED_PAGES);
  return { items, cursor };
}

/** Whether a name has the typed text, in any letter case. That may be part of an id. @param {string} name @param {string} typed */
export function nameHas(name, typed) {
  const plain = (/** @type {string} */ text) =>
    text
      .normalize()
      .toLowerCase()
      .replace(/\s*›\s*/g, "›");
  return [typed, typed.split(SUBTASK).map(segmentText).join("›")].some((one) =>
    plain(name).includes(plain(one).trim()),
  );
}

/** Whether a sub-task is running, at any depth. @param {Task} task @param {AbortSignal} signal */
export async function hasRunningSubtask(task, signal) {
  const query = { prefix: task.taskId + SUBTASK, status: "running" };
  return hasSubtasks(task) && (await listTasks(tenantOf(task), query, 1, signal, Infinity)).items.length > 0;
}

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

/**
 * Removes its record, its sub-tasks and all their entries. A dry run only counts them, and gives their version.
 * @param {Task} task
 * @param {{ dryRun?: boolean, ifVersion?: string | null }} query
 * @param {AbortSignal} signal
 */
export async function removeTask(task, query, signal) {
  const total = { tasks: 0, entries: 0, bytes: 0, version: "" };
  /** @type {string | null} */
  let cursor = null;
  do {
    /** @type {Schemas["RemovalStep"]} */
    const part = await call("DELETE", taskPath(task.taskId), {
      tenant: tenantOf(task),
      query: { ...query, cursor },
      signal,
    });
    total.tasks += part.tasks;
    total.entries += part.entries;
    for (const store of Object.values(part.stores)) total.bytes += store.bytes;
    total.version = part.version ?? "";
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
