// Waits for a change: by long polls, or by short ones where the app has no room for a waiter.

/** @import { Session } from "../http/session.js" */
/** @import { Value, WaitOptions } from "../types.js" */

import { textOf } from "../bytes.js";
import { hasCode, ignoring, OUTAGES, StateError } from "../errors.js";
import { parse } from "../json.js";
import { duration } from "../options.js";
import { now, sleep } from "../timing.js";
import { untilWhole, withValue } from "./reading.js";

/** How long one request waits. The Functions host holds none for longer, and common proxies allow as much. */
const LONG_POLL_SECONDS = 20;
/** How far past a wait's own time limit a server that has stopped answering is waited for. */
const ANSWER_SECONDS = 10;

/** How long the next request waits, in whole milliseconds. @param {number} deadline */
export const secondsToWait = (deadline) =>
  Math.ceil(Math.max(0, Math.min(LONG_POLL_SECONDS, deadline - now())) * 1000) / 1000;

/**
 * A session for a call that waits, with the moment at which it gives up.
 * @param {Session} session
 * @param {WaitOptions} options
 */
export function waitingSession(session, { timeout = Infinity, signal }) {
  const deadline = now() + duration(timeout, "timeout");
  let limited = session.until(signal).with({ ends: deadline + ANSWER_SECONDS });
  for (const block of session.blocks) limited = limited.until(block.waitSignal);
  return { session: limited, deadline };
}

/**
 * Yields what a path gives now, and again after each change. Null stands for a 404.
 * @param {Session} caller
 * @param {string} path
 * @param {WaitOptions} options
 * @param {string} what Names the thing in a timeout's message.
 * @returns {AsyncGenerator<Value, never>}
 */
export async function* states(caller, path, options, what) {
  const { session, deadline } = waitingSession(caller, options);
  /** @type {string | undefined} */
  let etag;
  /** @type {Value} */
  let state = null;

  /** Returns whether the state has changed. @param {Session} through @param {number} waits */
  async function look(through, waits) {
    const before = etag;
    await untilWhole(async () => {
      const call = { query: { wait: waits || null }, headers: { "if-none-match": before }, accept: [304] };
      const reply = await through.call("GET", path, { ...call, waits }).catch(ignoring("not_found"));
      if (reply?.status === 304) return;
      state = reply ? await withValue(caller.until(session.signal), parse(textOf(reply.body))) : null;
      etag = reply?.headers.etag;
    });
    return etag !== before;
  }

  await look(session, 0);
  yield state;
  // The last look comes after the deadline, so that a pause never hides a change that came in time.
  for (let isLast = false; !isLast; ) {
    const waits = secondsToWait(deadline);
    const due = now() + waits;
    isLast = waits === 0;
    let [changed, pause] = [false, 0.75 + Math.random() / 2];
    try {
      changed = await look(session.with({ retries: 0 }), waits);
    } catch (error) {
      if (!hasCode(error, ...OUTAGES)) throw error;
      pause = Math.max(pause, /** @type {StateError} */ (error).retryAfter ?? 0);
    }
    // An answer that came early and has no change means an outage, or that the app has no room for another waiter.
    if (changed) yield state;
    else await sleep(Math.min(pause, due - now()), session.signal);
  }
  throw new StateError("timeout", `Waited ${options.timeout} s for ${what}.`);
}

/**
 * The first state that exists and is wanted.
 * @template T
 * @param {AsyncGenerator<T | null, never>} changes
 * @param {(state: T) => unknown} wanted
 */
export async function first(changes, wanted) {
  for (;;) {
    const { value } = await changes.next();
    if (value !== null && (await wanted(value))) return value;
  }
}
