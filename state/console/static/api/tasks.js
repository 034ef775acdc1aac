/** @import { Page, Place, Schemas, Task } from "./types.js" */
/** @import { Options } from "./http.js" */

import { inPath } from "../client/ids.js";
import { ALL_TENANTS, call, collect, send } from "./http.js";
import { placePath } from "./keys.js";
import { seesAllTenants } from "./session.js";

/** @typedef {string | null | undefined} Tenant */

/** @param {Task} task */
export const isOpen = (task) => task.status === "created" || task.status === "running";

/** Its deadline has passed. @param {Task} task */
export const isClosed = (task) => task.cleanup.status === "running" || task.cleanup.status === "done";

/** @param {Tenant} tenant @param {string} id @param {AbortSignal} [signal] @returns {Promise<Task>} */
export const getTask = (tenant, id, signal) => call("GET", `/tasks/${inPath(id)}`, { tenant, signal });

/**
 * @param {Tenant | typeof ALL_TENANTS} tenant
 * @param {Options["query"]} query
 * @param {number} wanted
 * @param {AbortSignal} signal
 * @returns {Promise<Page<Task>>}
 */
export const listTasks = (tenant, query, wanted, signal) =>
  collect("/tasks", { tenant, query: { ...query, allTenants: tenant === ALL_TENANTS || null }, signal }, wanted);

/** The tenant, or with none chosen, all that the token can see. @param {Tenant} tenant */
export const orAllTenants = (tenant) => tenant || (seesAllTenants() ? ALL_TENANTS : null);

/**
 * A report takes no etag, so this looks first: what was decided about one attempt should not hit the next.
 * @param {Task} seen
 * @param {Schemas["TaskBody"]} body
 */
export async function reportTask(seen, body) {
  const now = await getTask(seen.isolationKey, seen.taskId);
  if (now.status !== seen.status || now.attempt !== seen.attempt) {
    const change = now.attempt === seen.attempt ? `is now ${now.status}` : "has a new attempt";
    throw new Error(`Nothing was done, because the task ${change}. Close this, and look at it again.`);
  }
  await send("PUT", `/tasks/${inPath(seen.taskId)}`, { tenant: seen.isolationKey, json: body });
}

/** Its record and all its entries, kept ones too. @param {Task} task @param {boolean} dryRun @param {AbortSignal} [signal] */
export async function removeTask(task, dryRun, signal) {
  const total = { entries: 0, bytes: 0 };
  /** @type {string | null} */
  let cursor = null;
  do {
    /** @type {Schemas["RemovalStep"]} */
    const part = await call("DELETE", `/tasks/${inPath(task.taskId)}`, {
      tenant: task.isolationKey,
      query: { dryRun, cursor },
      signal,
    });
    total.entries += part.entries;
    for (const store of Object.values(part.stores)) total.bytes += store.bytes;
    cursor = part.cursor;
  } while (cursor);
  return total;
}

/** @param {Place} place @param {number} wanted @param {AbortSignal} signal @returns {Promise<Page<Schemas["Lock"]>>} */
export const listLocks = (place, wanted, signal) =>
  collect(`${placePath(place)}/locks`, { tenant: place.tenant, signal }, wanted);

/** Only the acquisition that was shown. Says whether that still held it. @param {Place} place @param {Schemas["Lock"]} lock */
export async function breakLock(place, { name, fence }) {
  const path = `${placePath(place)}/locks/${inPath(name)}`;
  return (await send("DELETE", path, { tenant: place.tenant, query: { fence } })).headers["x-deleted"] === "true";
}
