/** @import { Session } from "../http/session.js" */

import { hasCode, StateError } from "../errors.js";
import { platform } from "../platforms/current.js";

/** The time for which a caller's function holds a lease: an attempt's, or a lock's. */
export class Block {
  /** The open blocks in which a write has failed. @type {Set<Block>} */
  static #watching = new Set();

  isOpen = true;
  /** The refusal that ended the lease from outside, if one has. @type {StateError | undefined} */
  stoppedBy;
  #controller = new AbortController();
  #returned = new AbortController();
  /** @type {Set<Promise<unknown>>} */
  #unfinished = new Set();
  /** The errors that the block's writes have thrown. @type {WeakSet<object>} */
  #thrown = new WeakSet();
  /** The first of those that the function did not handle. @type {{ error: unknown } | undefined} */
  #unhandled;
  #stops;

  /** @param {string[]} stops The codes of the refusals that end the lease. */
  constructor(stops) {
    this.#stops = stops;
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
   * Runs the caller's function, and then waits for the writes that it did not await. It throws the error of any write
   * that the function did not handle, so that no success is reported without that write.
   * @template T
   * @param {() => T} work
   */
  async run(work) {
    try {
      const result = await work();
      this.#returned.abort(new StateError("block_ended", "The attempt's function has returned. Await each step."));
      // The pause lets a chain of writes, such as an async callback of `forEach`, begin its next one. It also lets the
      // platform tell of a rejection that nothing has handled.
      do {
        await Promise.allSettled(this.#unfinished);
        await platform.nextTurn();
      } while (this.#unfinished.size > 0 && !this.#unhandled);
      if (this.#unhandled) throw this.#unhandled.error;
      return result;
    } finally {
      this.isOpen = false;
      if (Block.#watching.delete(this) && Block.#watching.size === 0) platform.watchRejections(undefined);
      this.abort(new StateError("block_ended", "The function that held the attempt or the lock has ended."));
    }
  }

  /**
   * Makes a write, and notes it with the blocks that it is made under. The write's arguments are checked inside
   * `write`, so that bad ones count as a failure too.
   * @template T
   * @param {Session} session
   * @param {() => Promise<T>} write
   * @param {AbortSignal} [signal] The caller's own.
   */
  static async track(session, write, signal) {
    session.requireWriter();
    const blocks = session.guardedBy ? [...session.blocks, session.guardedBy] : session.blocks;
    const writing = (async () => write())();
    for (const block of blocks) block.#unfinished.add(writing);
    try {
      return await writing;
    } catch (error) {
      for (const block of blocks) if (block.isOpen) block.#noteFailure(error, signal);
      throw error;
    } finally {
      for (const block of blocks) block.#unfinished.delete(writing);
    }
  }

  /** @param {unknown} error @param {AbortSignal | undefined} signal */
  #noteFailure(error, signal) {
    // A function that has returned cannot handle a failure any more, unless it has given up on the write itself.
    const isGivenUp = hasCode(error, "block_ended") || error === signal?.reason;
    if (this.stepSignal.aborted && !isGivenUp) this.#unhandled ??= { error };
    // Only the platform knows whether an error is handled, since it may pass through any number of async functions.
    this.#thrown.add(identityOf(error));
    Block.#watching.add(this);
    platform.watchRejections(Block.#noteUnhandled);
  }

  /** @param {unknown} error */
  static #noteUnhandled(error) {
    for (const block of Block.#watching) if (block.#thrown.has(identityOf(error))) block.#unhandled ??= { error };
  }
}

const NO_ERROR = {};

/**
 * All thrown values that are no Error count as one, since a WeakSet may not hold them, and Node may not pass them on.
 * @param {unknown} thrown
 */
const identityOf = (thrown) => (thrown instanceof Error ? thrown : NO_ERROR);

/**
 * A session for renewing a lease. It gives up early, so that a renewal which hangs leaves time for the next.
 * @param {Session} session
 * @param {number} lease
 */
export const renewing = (session, lease) =>
  session.with({ retries: 0, isUrgent: true, timeout: Math.min(session.timeout, Math.max(lease / 3, 2)) });
