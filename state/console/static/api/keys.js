/** @import { Entry, Place } from "./types.js" */

import { exact, inPath, SEPARATOR, segmentText, storedId } from "../client/ids.js";
import { tenantOf } from "./tenants.js";

/** @param {Place} place */
export const placePath = ({ store, task }) =>
  `/stores/${encodeURIComponent(store)}${task ? `/tasks/${inPath(task)}` : ""}`;

/** @param {Place} place @param {string} id */
export const entryPath = (place, id) => `${placePath(place)}/state/${inPath(id)}`;

/** @param {Entry} entry @returns {Place} */
export const placeOf = (entry) => ({ store: entry.stateStoreName, tenant: tenantOf(entry), task: entry.taskId });

/**
 * The segment that stands for a text, such as a file's name, which may hold what would read as a separator.
 * @param {string} text
 */
export const asSegment = (text) => (/::|^:|:$|~exact~/.test(text) ? exact(text) : text);

/**
 * An entry's id as it was first typed.
 * @param {Entry} entry
 */
export const spelled = (entry) => entry.segments.join(SEPARATOR);

/** An id, or a prefix of whole segments, as the app stores it. @param {string} typed */
export const storedKey = (typed) =>
  typed.endsWith(SEPARATOR) ? storedId(typed.slice(0, -SEPARATOR.length)) + SEPARATOR : storedId(typed);

/**
 * The prefix of the level that an id or a prefix is listed in.
 * @param {string} id
 */
export function parentOf(id) {
  const segments = id.replace(/::$/, "").split(SEPARATOR);
  return segments.slice(0, -1).reduce((prefix, segment) => prefix + segment + SEPARATOR, "");
}

/** The ids from a task's root down to the task itself. @param {string} id */
export function lineage(id) {
  const segments = id.split(SEPARATOR);
  return segments.flatMap((_, index) => (index % 2 ? [] : segments.slice(0, index + 1).join(SEPARATOR)));
}

/** The names of the same tasks. @param {string} id */
export const lineageNames = (id) => lineage(id).map((one) => segmentText(one.split(SEPARATOR).at(-1) ?? ""));
