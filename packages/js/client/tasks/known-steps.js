/** @import { Session } from "../http/session.js" */
/** @import { Entry, Result } from "../types.js" */

import { getEntry, listEntries } from "../entries/reading.js";
import { ignoring } from "../errors.js";
import { inPath, storedId } from "../ids.js";

/** The values that one request fetches. Their ids fit in any body, and their bytes in any response. */
const [MOST_VALUES, MOST_BYTES] = [150, 2 ** 19];

/** @param {Session} session @param {string} scope @param {string} id */
export const findStep = (session, scope, id) =>
  getEntry(session, `${scope}/state/${inPath(id)}`, { consistency: "strong" }).catch(ignoring("not_found"));

/** What the process that runs an attempt knows of its task's steps. It lists them once, and never asks for each. */
export class KnownSteps {
  /** The ids of the steps that this attempt is running or has finished. @type {Set<string>} */
  begun = new Set();
  /**
   * The steps that earlier attempts stored, and that this one has not replayed yet.
   * @type {Map<string, Entry> | undefined}
   */
  #earlier;
  /** The small values among those, with their sizes, until they have been fetched. @type {Map<string, number>} */
  #unread = new Map();
  /** @type {Promise<unknown>} */
  #lastLoad = Promise.resolve();

  /**
   * The step's entry, with its value if it has one.
   * @param {Session} session
   * @param {string} scope
   * @param {string} id
   */
  async find(session, scope, id) {
    // Steps that run side by side take turns here, so that they share one listing and one read.
    const loading = this.#lastLoad.then(() => this.#load(session, scope, id));
    this.#lastLoad = loading.catch(() => {});
    const entry = await loading;
    return !entry || entry.hasBlob || entry.value !== undefined ? entry : findStep(session, scope, id);
  }

  /** Lets go of a result that has been replayed or forgotten. @param {string} id */
  drop(id) {
    this.#earlier?.delete(id);
  }

  /** @param {Session} session @param {string} scope @param {string} wanted */
  async #load(session, scope, wanted) {
    if (!this.#earlier) {
      const earlier = new Map();
      for await (const entry of listEntries(session, `${scope}/state`, "step::", { consistency: "strong" })) {
        const [id, size = Infinity] = [storedId(entry.stateId), entry.size];
        earlier.set(id, entry);
        if (!entry.hasBlob && size <= MOST_BYTES / 8) this.#unread.set(id, size);
      }
      this.#earlier = earlier;
    }
    if (this.#unread.delete(wanted)) {
      // A retry is likely to replay the other steps too.
      const ids = [wanted];
      let bytes = 0;
      for (const [id, size] of this.#unread) {
        bytes += size;
        if (ids.length === MOST_VALUES || bytes > MOST_BYTES) break;
        ids.push(id);
        this.#unread.delete(id);
      }
      const call = { json: { ids }, query: { consistency: "strong" }, reads: true };
      /** @type {{ results: Result[] }} */
      const { results } = await session.fetch("POST", `${scope}/bulk/get`, call);
      for (const [index, { entry }] of results.entries()) {
        if (entry && this.#earlier.has(ids[index])) this.#earlier.set(ids[index], entry);
      }
    }
    return this.#earlier.get(wanted);
  }
}
