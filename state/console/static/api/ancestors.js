// A sub-task's state goes at the earliest deadline among its own and its ancestors'. The API gives only its own.

/** @import { Task, TaskWithAncestors } from "./types.js" */

import { ignoring } from "../client/errors.js";
import { lineage } from "./keys.js";
import { getTask } from "./tasks.js";
import { tenantOf } from "./tenants.js";

/** A list refreshes more often than it reads its tasks' ancestors, since each takes a request. */
const KEPT_MS = 15_000;

/** @typedef {{ time: number, ancestor?: Task }} Deadline `Infinity` is never. Without `ancestor` it is the task's own. */

/** @param {Task} task */
export const ownDeadline = ({ cleanup }) => (cleanup.deadline ? Date.parse(cleanup.deadline) : Infinity);

/** The deadline that applies, if the task's own is `own`. @param {TaskWithAncestors} task @returns {Deadline} */
export function deadlineOf(task, own = ownDeadline(task)) {
  const inherited = task.ancestors.map((ancestor) => ({ time: ownDeadline(ancestor), ancestor }));
  return inherited.reduce(
    (first, next) => (next.time < first.time ? next : first),
    /** @type {Deadline} */ ({ time: own }),
  );
}

/** The task and its ancestors as they are now. @param {string} tenant @param {string} id @param {AbortSignal} signal */
export const getWithAncestors = async (tenant, id, signal) => ancestorReader(signal)(await getTask(tenant, id, signal));

/** Gives a function that adds a task's ancestors, and reads those that tasks share once. @param {AbortSignal} signal */
export function ancestorReader(signal) {
  /** @type {Map<string, Promise<Task | undefined>>} */
  const kept = new Map();

  /** @param {string} tenant @param {string} id */
  function read(tenant, id) {
    const key = JSON.stringify([tenant, id]);
    if (!kept.has(key)) {
      const forget = () => kept.delete(key);
      const reading = getTask(tenant, id, signal).catch(ignoring("not_found"));
      reading.then(() => setTimeout(forget, KEPT_MS), forget);
      kept.set(key, reading);
    }
    return kept.get(key);
  }

  /** @param {Task} task @returns {Promise<TaskWithAncestors>} */
  return async (task) => {
    const ids = task.parent && !task.detached ? lineage(task.parent) : [];
    const found = await Promise.all(ids.map((id) => read(tenantOf(task), id)));
    return { ...task, ancestors: found.filter((ancestor) => !!ancestor) };
  };
}
