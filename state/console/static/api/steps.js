// A task's steps and its attempts' errors, which the clients keep as entries. docs/reference/protocol.md has their form.

/** @import { Entry, Place, Schemas } from "./types.js" */

import { ignoring } from "../client/errors.js";
import { stringify } from "../client/json.js";
import { getEntry, listEntries } from "./entries.js";
import { call } from "./http.js";
import { placePath } from "./keys.js";

const STEPS = "step::";
const HASHED = "step::sha256::";
const ERRORS = "taskstate::error::";
/** The lowest id that sorts after every step's. */
export const AFTER_STEPS = "step:;";
export const MOST_STEPS = 1000;

/** @typedef {{ name: string, attempt: number, started: number, finished: number, entry: Entry }} Step */

/** A program may keep other state under the same prefix, in ids of more segments. @param {Entry} entry */
export const isStep = ({ stateId, segments }) =>
  stateId.startsWith(STEPS) && (segments.length === 2 || stateId.startsWith(HASHED));

/** @param {Entry} entry */
export const isError = (entry) => entry.stateId.startsWith(ERRORS);

/** @param {Place} place @param {AbortSignal} signal @returns {Promise<{ steps: Step[], hasMore: boolean }>} */
export async function listSteps(place, signal) {
  const { items, cursor } = await listEntries(place, { prefix: STEPS }, MOST_STEPS, signal);
  return { steps: items.filter(isStep).map(stepOf), hasMore: cursor !== null };
}

/** Every tag is optional, and `started` is on the worker's clock. @param {Entry} entry @returns {Step} */
function stepOf(entry) {
  const { name, attempt, started } = entry.tags;
  const finished = Date.parse(entry.tags.finished) || Date.parse(entry.modified);
  return {
    name: entry.stateId.startsWith(HASHED) && name ? `${name}…` : (entry.segments.at(-1) ?? ""),
    attempt: Number(attempt),
    started: Math.min(Date.parse(started), finished),
    finished,
    entry,
  };
}

/**
 * The JSON texts of some entries' values, by etag.
 * @param {Place} place
 * @param {Entry[]} entries
 * @param {AbortSignal} signal
 * @returns {Promise<[etag: string, json: string][]>}
 */
export async function readResults(place, entries, signal) {
  const json = { ids: entries.map((entry) => entry.stateId) };
  /** @type {Schemas["Results"]} */
  const { results } = await call("POST", `${placePath(place)}/bulk/get`, {
    tenant: place.tenant,
    json,
    isRead: true,
    signal,
  });
  return results.flatMap(({ entry }) => (entry?.value === undefined ? [] : [[entry.etag, stringify(entry.value)]]));
}

/**
 * The traceback that an attempt has left in one of the places, if any.
 * @param {Place[]} places
 * @param {number} number The attempt's place in the task's history.
 * @returns {Promise<string | undefined>}
 */
export async function findTraceback(places, number) {
  const found = await Promise.all(places.map((place) => getEntry(place, ERRORS + number).catch(ignoring("not_found"))));
  const json = found.find((error) => error?.text)?.text;
  return json && String(JSON.parse(json)?.traceback ?? json);
}
