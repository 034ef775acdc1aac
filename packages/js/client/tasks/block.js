/** @import { Session } from "../http/session.js" */

import { hasCode, StateError } from "../errors.js";
import { platform } from "../platforms/current.js";
import { unlessAborted } from "../timing.js";
import { callingAttempt } from "./context.js";

/** The time for which a caller's function holds a lease: an attempt's, or a lock's. */
export class Block {
  /** The open blocks in which a write has failed. @type {Set<Block>} */
  static #watching = new Set();

  isOpen = true;
  /** The refusal that ended the lease from outside, if one has. @type {StateError | undefined} */
  stoppedBy;
  /** An attempt that a handle only names has no function here, and so nothing that would end its watch. */
  #hasFunction = false;
  #controller = new AbortController();
  #returned = new AbortController();
  /** @type {Set<Promise<unknown>>} */
  #unfinished = new Set();
  /** The errors that the block's writes have thrown. @type {WeakSet<object>} */
  #thrown = new WeakSet();
  /** The latest of those. @type {unknown} */
  #lastThrown;
  /** The first failure that the function may not have handled. @type {{ error: unknown } | undefined} */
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
    this.#hasFunction = true;
    try {
      const result = await work();
      this.#returned.abort(new StateError("block_ended", "The attempt's function has returned. Await each step."));
      // The pause lets a chain of writes, such as an async callback of `forEach`, begin its next one. It also lets the
      // platform tell of a rejection that nothing has handled.
      do {
        await unlessAborted(Promise.allSettled(this.#unfinished), this.signal);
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
   * Makes a write, and notes it with the blocks that it is made under, and with the attempt whose function makes it.
   * The write's arguments are checked inside `write`, so that bad ones count as a failure too.
   * @template T
   * @param {Session} session
   * @param {() => Promise<T>} write
   * @param {AbortSignal} [signal] The caller's own.
   */
  static track(session, write, signal) {
    const blocks = session.guardedBy ? [...session.blocks, session.guardedBy] : [...session.blocks];
    const caller = callingAttempt();
    // A retry may set off a listener that an earlier attempt left behind, and must not fail for that one's writes.
    if (caller && !blocks.some((block) => caller.supersedes(block))) blocks.push(caller);
    const checked = () => {
      session.requireWriter();
      return write();
    };
    return Block.trackIn(blocks, checked, signal);
  }

  /**
   * Makes a write that these blocks wait for and check.
   * @template T
   * @param {Block[]} blocks
   * @param {() => Promise<T>} write
   * @param {AbortSignal} [signal] The caller's own.
   */
  static async trackIn(blocks, write, signal) {
    const writing = (async () => write())();
    for (const block of blocks) block.#unfinished.add(writing);
    try {
      return await writing;
    } catch (error) {
      for (const block of blocks) if (block.#hasFunction && block.isOpen) block.#noteFailure(error, signal);
      throw error;
    } finally {
      for (const block of blocks) block.#unfinished.delete(writing);
    }
  }

  /** @param {unknown} error @param {AbortSignal | undefined} signal */
  #noteFailure(error, signal) {
    // A function that has returned cannot handle a failure any more. Nothing is lost, though, if it has given up on the
    // write itself, or if a sub-task had already completed.
    const isHarmless = hasCode(error, "block_ended", "task_completed") || error === signal?.reason;
    if (this.stepSignal.aborted && !isHarmless) this.#unhandled ??= { error };
    // Only the platform knows whether an error is handled, since it may pass through any number of async functions.
    this.#thrown.add(identityOf(error));
    this.#lastThrown = error;
    Block.#watching.add(this);
    platform.watchRejections(Block.#noteUnhandled);
  }

  /**
   * Any rejection may stand for a failed write, since a program can wrap or replace an error. But it may also be another
   * task's, so a block passes on only what its own writes have thrown.
   * @param {unknown} error
   */
  static #noteUnhandled(error) {
    for (const block of Block.#watching) {
      block.#unhandled ??= { error: block.#thrown.has(identityOf(error)) ? error : writeFailed(block.#lastThrown) };
    }
  }
}

/** @param {unknown} cause */
function writeFailed(cause) {
  const message = `A write failed, and then a rejection was left unhandled. ${Object(cause).message ?? ""}`;
  return Object.assign(new StateError("write_failed", message.trim()), { cause });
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
