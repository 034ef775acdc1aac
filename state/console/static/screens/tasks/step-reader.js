// Reads a task's steps for its timeline, and reads again only what may have changed.

/** @import { Step } from "../../api/steps.js" */
/** @import { Place, Task } from "../../api/types.js" */

import { listSteps, readResults } from "../../api/steps.js";
import { hasWorker } from "../../api/tasks.js";
import { messageOf } from "../../ui/states.js";

/** Steps come from workers. So without one, or once there are too many to show, a listing is kept this long. */
const KEPT_MS = 60_000;
const SHOWN_RESULT_BYTES = 2000;
/** So many ids fit in the smallest body that a deployment takes. */
const RESULTS_AT_ONCE = 100;

/** @typedef {{ steps: Step[], cut: Place[], problems: string[] }} Listing `cut` has the places that hold more. */

export class StepReader {
  #places;
  #signal;
  #version = "";
  #listedAt = 0;
  /** @type {Listing} */
  #listing = { steps: [], cut: [], problems: [] };
  /** The JSON of small results, by etag. @type {Map<string, string>} */
  #results = new Map();

  /** @param {Place[]} places @param {AbortSignal} signal */
  constructor(places, signal) {
    this.#places = places;
    this.#signal = signal;
  }

  /**
   * The task, and its steps in the order in which they finished.
   * @param {() => Promise<Task | null>} latest
   */
  async read(latest) {
    const first = this.#listedAt === 0 && this.#list();
    const task = await latest();
    const { cut, problems } = this.#listing;
    const mayHaveChanged = task && (task.version !== this.#version || (hasWorker(task) && cut.length === 0));
    const isDue = mayHaveChanged || problems.length > 0 || performance.now() > this.#listedAt + KEPT_MS;
    await (first || (isDue && this.#list()));
    this.#version = task?.version ?? "";
    return { task, ...this.#listing };
  }

  /** A store that fails says so, and hides no other. */
  async #list() {
    this.#listedAt = performance.now();
    /** @type {Listing} */
    const listing = { steps: [], cut: [], problems: [] };
    const listOne = async (/** @type {Place} */ place) => {
      try {
        const { steps, hasMore } = await listSteps(place, this.#signal);
        listing.steps.push(...steps);
        if (hasMore) listing.cut.push(place);
      } catch (error) {
        listing.problems.push(`The steps in ${place.store} could not be read. ${messageOf(error)}`);
      }
    };
    await Promise.all(this.#places.map(listOne));
    listing.steps.sort((a, b) => a.finished - b.finished);
    this.#listing = listing;
  }

  /** Fetches those of the results that are small JSON, and not sensitive. @param {Step[]} steps */
  async readResults(steps) {
    const wanted = steps
      .map(({ entry }) => entry)
      .filter((entry) => !entry.hasBlob && !entry.sensitive && (entry.size ?? 0) <= SHOWN_RESULT_BYTES)
      .filter((entry) => !this.#results.has(entry.etag));
    const reads = this.#places.flatMap((place) => {
      const own = wanted.filter((entry) => entry.stateStoreName === place.store);
      return Array.from({ length: Math.ceil(own.length / RESULTS_AT_ONCE) }, (_, index) =>
        // A result that cannot be read shows as its size, and is asked for again with the next refresh.
        readResults(place, own.slice(index * RESULTS_AT_ONCE, (index + 1) * RESULTS_AT_ONCE), this.#signal).catch(
          () => [],
        ),
      );
    });
    for (const [etag, json] of (await Promise.all(reads)).flat()) this.#results.set(etag, json);
  }

  /** @param {Step} step */
  resultOf(step) {
    return this.#results.get(step.entry.etag);
  }
}
