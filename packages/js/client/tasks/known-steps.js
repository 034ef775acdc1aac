/** @import { Session } from "../http/session.js" */
/** @import { Entry } from "../types.js" */

import { textOf } from "../bytes.js";
import { getEntry, PAGE_ENTRIES } from "../entries/reading.js";
import { ignoring } from "../errors.js";
import { inPath, storedId } from "../ids.js";
import { parse } from "../json.js";

/** No further page is listed past this size, since the results stay in memory until they are replayed. */
const MOST_LISTED_BYTES = 16 * 2 ** 20;

/** @param {Session} session @param {string} scope @param {string} id */
export const findStep = (session, scope, id) =>
  getEntry(session, `${scope}/state/${inPath(id)}`, { consistency: "strong" }).catch(ignoring("not_found"));

/** What the process that runs an attempt knows of its task's steps. It lists them once, to save a read for each. */
export class KnownSteps {
  /** The ids of the steps that this attempt is running or has finished. @type {Set<string>} */
  begun = new Set();
  /** The ids of the steps that this attempt may have changed since the listing. @type {Set<string>} */
  touched = new Set();
  /** @type {ReturnType<typeof listSteps> | undefined} */
  #listing;

  /**
   * The step's entry, with its value if it has one.
   * @param {Session} session
   * @param {string} scope
   * @param {string} id
   */
  async find(session, scope, id) {
    this.#listing ??= listSteps(session, scope);
    const { entries, isWhole } = await this.#listing;
    const entry = entries.get(id);
    const isKnown = !this.touched.has(id) && (entry ? entry.hasBlob || entry.value !== undefined : isWhole);
    entries.delete(id);
    this.touched.add(id);
    return isKnown ? entry : findStep(session, scope, id);
  }
}

/** It never rejects, since a step that it has missed is read by itself. @param {Session} session @param {string} scope */
async function listSteps(session, scope) {
  /** @type {Map<string, Entry>} */
  const entries = new Map();
  /** @type {string | null | undefined} */
  let cursor;
  for (let bytes = 0; cursor !== null && bytes < MOST_LISTED_BYTES; ) {
    const query = { prefix: "step::", values: true, consistency: "strong", limit: PAGE_ENTRIES, cursor };
    const reply = await session.call("GET", `${scope}/state`, { query }).catch(() => undefined);
    if (!reply) break;
    const page = parse(textOf(reply.body));
    for (const entry of page.items) entries.set(storedId(entry.stateId), entry);
    [cursor, bytes] = [page.cursor, bytes + reply.body.length];
  }
  return { entries, isWhole: cursor === null };
}
