// Begins an attempt so that work which a stopped parent has left in this process takes nothing from the parent's retry.

/** @import { Session } from "../http/session.js" */
/** @import { TaskInfo } from "../types.js" */

import { hasCode, STOPS } from "../errors.js";
import { WriteName } from "../http/write-names.js";
import { storedId, taskPath } from "../ids.js";
import { Attempt } from "./attempt.js";

const SUBTASK = "::subtask::";
const MOST_PARENTS = 10_000;

/**
 * For each task that has asked for a sub-task here and has not succeeded here, the first attempt that did so.
 * @type {Map<string, number>}
 */
const parents = new Map();

/** @param {Session} session @param {string} taskId In its stored form. */
const keyOf = (session, taskId) => JSON.stringify([session.url, `${session.isolationKey}`, taskId]);

/** @param {Session} session @param {Attempt} attempt */
export function noteParent(session, { taskId, number }) {
  const key = keyOf(session, taskId);
  if (number && !parents.has(key)) parents.set(key, number);
  if (parents.size > MOST_PARENTS) parents.delete(parents.keys().next().value ?? "");
}

/** @param {Session} session @param {Attempt} attempt */
export const forgetParent = (session, { taskId }) => parents.delete(keyOf(session, taskId));

/**
 * @param {Session} session
 * @param {string} taskId As it was typed.
 * @param {object} json
 * @returns {Promise<TaskInfo>}
 */
export async function beginAttempt(session, taskId, json) {
  const begin = (/** @type {Session} */ sender, /** @type {object} */ body) =>
    sender.fetch("POST", `${taskPath(taskId)}/attempts`, { json: body, name: new WriteName() });
  const parentId = storedId(taskId).split(SUBTASK).slice(0, -1).join(SUBTASK);
  const parent = session.guardedBy ? undefined : parents.get(keyOf(session, parentId));
  if (!parent) return begin(session, json);
  try {
    return await begin(session.with({ guardedBy: new Attempt(session, parentId, parent) }), json);
  } catch (error) {
    if (!hasCode(error, ...STOPS)) throw error;
    // The caller is either the stopped parent's work, or serves the sub-task's message, which must not be lost. So it
    // may run a sub-task that nobody else is running.
    return begin(session, { ...json, takeOver: false, reopen: false });
  }
}
