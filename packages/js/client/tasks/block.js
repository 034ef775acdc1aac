/** @import { Session } from "../http/session.js" */

import { hasCode, StateError, shown } from "../errors.js";
import { platform } from "../platforms/current.js";
import { unlessAborted } from "../timing.js";
import { enclosingAttempts, enclosingSteps } from "./context.js";

/**
 * @typedef {object} Write
 * @property {string} what Names the write in an error's message.
 * @property {string} [once] Identifies a step or a task. It is done once, so its success makes up for its failures.
 * @property {boolean} [inFunction] Is set if what failed is the caller's function, and no request.
 */

/** @typedef {Write & { error: unknown, began: number }} Failure */

/** The blocks that note their failures, each with the number of running functions that will look at them. */
const recording = /** @type {Map<Block, number>} */ (new Map());
/** Counts the starts of writes and of functions, to tell which came first. */
let starts = 0;

/**
 * Says that the program has dealt with a write's error, so that no attempt, lock or step fails for it.
 * @param {unknown} error
 */
export function dismiss(error) {
  for (const block of recording.keys()) {
    // Writes that share a signal share its reason as their error, so each call dismisses only one of them.
    const write = block.failures.find((failure) => failure.error === error && !failure.inFunction);
    block.failures = block.failures.filter((one) => (one.inFunction ? one.error !== error : one !== write));
  }
}

/**
 * The time for which a caller's function holds a lease: an attempt's, or a lock's. It succeeds only if each of its
 * writes has succeeded or been dismissed. Catching an error is not enough, since `Promise.race` catches its losers' too.
 * A step's function is a block as well, or a retry would replay the step without its failed write.
 */
export class Block {
  isOpen = true;
  /** The refusal that ended the lease from outside, if one has. @type {StateError | undefined} */
  stoppedBy;
  /** The failed writes that have not been dismissed. @type {Failure[]} */
  failures = [];
  /** False for an attempt that a handle only names by its number. */
  hasFunction = false;
  #controller = new AbortController();
  #returned = new AbortController();
  /** @type {Set<Promise<unknown>>} */
  #unfinished = new Set();
  #stops;

  /**
   * @param {string[]} stops The codes of the refusals that end the lease.
   * @param {Block[]} [above] For a step or a sub-task's attempt, the attempts through which its function may write.
   */
  constructor(stops, above = []) {
    this.#stops = stops;
    /** @type {Block[]} */
    this.above = above.flatMap((block) => [block, ...block.above]);
  }

  /** The block for which a write through this one counts. @returns {Block} */
  get owner() {
    return this;
  }

  /** Is aborted once the block is over, however it ended. */
  get signal() {
    return this.#controller.signal;
  }

  /** The signal that ends a wait. A block that has come to its own end holds no later wait back. */
  get waitSignal() {
    return this.isOpen || this.stoppedBy ? this.signal : undefined;
  }

  /** Is aborted once the function has returned, and so has no use for a step that is still running. */
  get stepSignal() {
    return this.#returned.signal;
  }

  /**
   * Is told of each failed request, so that the block learns from any of them that its lease has ended.
   * @param {unknown} error
   */
  notice(error) {
    if (!hasCode(error, ...this.#stops)) return;
    this.stoppedBy ??= /** @type {StateError} */ (error);
    this.abort(error);
  }

  /** @param {unknown} reason */
  abort(reason) {
    this.#controller.abort(reason);
  }

  /**
   * Runs the caller's function, waits for the writes that it did not await, and throws if any write has failed.
   * @template T
   * @param {() => T} work
   */
  async run(work) {
    const began = ++starts;
    this.hasFunction = true;
    this.#record(1);
    try {
      const result = await work();
      this.#returned.abort();
      // The pause lets a chain of writes, such as an async callback of `forEach`, dismiss an error or begin its next one.
      do {
        await unlessAborted(Promise.allSettled(this.#unfinished), this.signal);
        await platform.nextTurn();
      } while (this.#unfinished.size > 0 && this.failures.length === 0);
      // A shared queue hides which function has made a write, so any that began meanwhile may be this one's.
      const mayBeOwn = (/** @type {Failure} */ failure) => failure.began > began && !failure.inFunction;
      const failure = this.failures[0] ?? this.above.flatMap((block) => block.failures).find(mayBeOwn);
      if (failure) throw writeFailed(failure);
      return result;
    } finally {
      this.isOpen = false;
      this.#record(-1);
      this.abort(new StateError("block_ended", "The function that held the attempt or the lock has ended."));
    }
  }

  /** @param {1 | -1} change */
  #record(change) {
    for (const block of [this, ...this.above]) {
      const functions = (recording.get(block) ?? 0) + change;
      if (functions > 0) recording.set(block, functions);
      else if (recording.delete(block)) block.failures = [];
    }
  }

  /**
   * Makes a write for the blocks that its session is under, and for their steps and sub-tasks that seem to make it.
   * The write's arguments are checked inside `write`, so that bad ones count as a failure too.
   * @template T
   * @param {Session} session
   * @param {Write} named
   * @param {() => Promise<T>} write
   */
  static track(session, named, write) {
    const owners = [...session.blocks, session.guardedBy].flatMap((block) => block?.owner ?? []);
    const callers = [...enclosingAttempts().slice(-1), ...enclosingSteps(named.once !== undefined)];
    const below = callers.filter((caller) => caller.isBelow(owners));
    return Block.trackIn([...new Set([...owners, ...below])], named, () => {
      session.requireWriter();
      return write();
    });
  }

  /** @param {Block[]} blocks */
  isBelow(blocks) {
    return this.above.some((block) => blocks.includes(block));
  }

  /**
   * Makes a write that these blocks wait for and check.
   * @template T
   * @param {Block[]} blocks
   * @param {Write} named
   * @param {() => Promise<T>} write
   */
  static async trackIn(blocks, named, write) {
    const began = ++starts;
    const writing = (async () => write())();
    for (const block of blocks) block.#unfinished.add(writing);
    try {
      const result = await writing;
      for (const block of named.once ? blocks : []) {
        block.failures = block.failures.filter(({ once }) => once !== named.once);
      }
      return result;
    } catch (error) {
      for (const block of blocks.filter((block) => recording.has(block))) {
        // A step that passes a write's error on will make that write again if it is repeated.
        const cause = named.inFunction && block.failures.findLast((one) => one.error === error && one.began > began);
        if (cause) cause.once ??= named.once;
        block.failures.push({ ...named, error, began });
      }
      throw error;
    } finally {
      for (const block of blocks) block.#unfinished.delete(writing);
    }
  }
}

/** @param {Failure} failure */
function writeFailed({ error: cause, what }) {
  const message =
    `The function has returned, but the ${what} failed meanwhile. To go on without it, catch its error and pass that ` +
    `to \`dismiss\`, which "taskstate" exports. The error was: ${Object(cause).message ?? shown(cause)}`;
  return Object.assign(new StateError("write_failed", message), { cause });
}

/**
 * A session for renewing a lease. It gives up early, so that a renewal which hangs leaves time for the next.
 * @param {Session} session
 * @param {number} lease
 */
export const renewing = (session, lease) =>
  session.with({ retries: 0, isUrgent: true, timeout: Math.min(session.timeout, Math.max(lease / 3, 2)) });
