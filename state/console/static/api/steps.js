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
const MOST_TAGS = 32;
const MOST_PAGES = 5;
export const MOST_STEPS = 1000;

/** @typedef {{ name: string, attempt: number, started: number, finished: number, entry: Entry }} Step */

/** A program may keep other state under the same prefix, in ids of more segments. @param {Entry} entry */
const isStep = ({ stateId, segments }) =>
  stateId.startsWith(STEPS) && (segments.length === 2 || stateId.startsWith(HASHED));

/** @param {Entry} entry */
const isError = (entry) => entry.stateId.startsWith(ERRORS);

/**
 * The entries that are neither steps nor errors. A page that ends among those goes on after the last of them.
 * @param {Place} place
 * @param {number} wanted
 * @param {AbortSignal} signal
 */
export async function listOthers(place, wanted, signal) {
  const items = [];
  /** @type {{ start?: string, cursor?: string } | null} */
  let rest = {};
  for (let pages = 0; rest && items.length < wanted && pages < MOST_PAGES; pages++) {
    const page = await listEntries(place, rest, wanted, signal);
    items.push(...page.items.filter((entry) => !isStep(entry) && !isError(entry)));
    const last = page.items.at(-1);
    const skipped = last && (isStep(last) ? STEPS : isError(last) && ERRORS);
    rest = page.cursor === null ? null : skipped ? { start: after(skipped) } : { ...rest, cursor: page.cursor };
  }
  return { items: items.slice(0, wanted), hasMore: rest !== null || items.length > wanted };
}

/** The lowest id that sorts after all those under a prefix. @param {string} prefix */
const after = (prefix) => `${prefix.slice(0, -1)};`;

/**
 * The tags to write with a change of an entry. A step's get `finished`, since the change moves its `modified`.
 * @param {Entry} entry
 */
export function tagsForChange(entry, tags = entry.tags) {
  const { started, attempt, finished = entry.modified } = entry.tags;
  const isTimed = entry.taskId && isStep(entry) && (started || attempt);
  return isTimed && Object.keys(tags).length < MOST_TAGS ? { finished, ...tags } : tags;
}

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
