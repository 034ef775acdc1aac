/** @import { Entry, Place } from "./types.js" */

import { exact, inPath, SEPARATOR } from "../client/ids.js";

/** @param {Place} place */
export const placePath = ({ store, task }) =>
  `/stores/${encodeURIComponent(store)}${task ? `/tasks/${inPath(task)}` : ""}`;

/** @param {Place} place @param {string} id */
export const entryPath = (place, id) => `${placePath(place)}/state/${inPath(id)}`;

/** @param {Entry} entry @returns {Place} */
export const placeOf = (entry) => ({ store: entry.stateStoreName, tenant: entry.isolationKey, task: entry.taskId });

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

/**
 * The prefix of the level that an id or a prefix is listed in.
 * @param {string} id
 */
export function parentOf(id) {
  const segments = id.replace(/::$/, "").split(SEPARATOR);
  return segments.slice(0, -1).reduce((prefix, segment) => prefix + segment + SEPARATOR, "");
}
