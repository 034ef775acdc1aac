// Finds the attempt that a write belongs to when it does not go through that attempt's `job`.

/** @import { Session } from "../http/session.js" */

import { shown } from "../errors.js";
import { platform } from "../platforms/current.js";
import { Attempt } from "./attempt.js";

/** @typedef {{ url: string, tenant: string | null, taskId: string }} Address Names an attempt's task. */
/** @typedef {Address & { number: number, isLatest: boolean }} Failure `isLatest` lasts until the task's next attempt. */

/** A program that starts each block from inside the last one would otherwise hold on to all of them. */
const MOST_ENTERED = 32;
const MOST_FAILED = 1000;

/** The attempts whose functions are running in this process. @type {Set<Attempt>} */
const running = new Set();

/** The latest attempts that failed in this process, and may have left work running. @type {Failure[]} */
const failed = [];

/**
 * The attempts that the calling code is inside, innermost last. Work that outlasts its attempt stays inside it.
 * @returns {Attempt[]}
 */
const entered = () => platform.context.getStore() ?? [];

/**
 * Runs `work`, and all that it starts, inside the attempt.
 * @template T
 * @param {Attempt} attempt
 * @param {() => T} work
 */
export async function inside(attempt, work) {
  running.add(attempt);
  const { url, tenant, taskId, number } = attempt;
  for (const earlier of failuresOf(attempt, taskId)) earlier.isLatest = false;
  try {
    return await attempt.run(() => platform.context.run([...entered(), attempt].slice(-MOST_ENTERED), work));
  } finally {
    running.delete(attempt);
    if (failed.push({ url, tenant, taskId, number, isLatest: true }) > MOST_FAILED) failed.shift();
  }
}

/** An attempt whose function has ended counts as failed until this is called. @param {Attempt} attempt */
export function noteSuccess(attempt) {
  const index = failed.findLastIndex(({ taskId, number }) => taskId === attempt.taskId && number === attempt.number);
  if (index >= 0) failed.splice(index, 1);
}

/**
 * The session for a write to a task through a handle that names no attempt, and the attempt that it is made as.
 * @param {Session} session
 * @param {string} taskId In its stored form.
 * @param {Attempt} [last] The last attempt that the handle itself began.
 * @returns {{ session: Session, attempt?: Attempt }}
 */
export function attributed(session, taskId, last) {
  const own = candidates(session, (attempt) => attempt.taskId === taskId, last);
  const found = own.length > 0 || session.guardedBy ? own : candidates(session, (attempt) => attempt.isAbove(taskId));
  const nearest = found.filter((attempt) => !found.some((other) => attempt.isAbove(other.taskId)));
  const [attempt] = nearest;
  if (!attempt) {
    // A listener that a failed attempt left on an older emitter is outside the context, and cannot be told from others.
    const left = failuresOf(session, taskId).findLast((failure) => failure.isLatest);
    const ended = left && new Attempt(session, taskId, left.number);
    return ended ? { session: ended.bound(session, "writeHeaders"), attempt: ended } : { session };
  }
  if (nearest.length > 1 || mayBeLeftOver(session, attempt)) {
    const refusal =
      `It is unclear which attempt of the task ${shown(attempt.taskId)} this write belongs to. Write through ` +
      "that attempt's `job`. To write as no attempt, use `store.task(id, { attempt: 0 })`.";
    return { session: session.with({ refusal }) };
  }
  if (own.length === 0) return { session: session.with({ guardedBy: attempt }) };
  return { session: attempt.bound(session, "writeHeaders"), attempt };
}

/**
 * The attempt of a task above this one that the calling code is inside.
 * @param {Session} session
 * @param {string} taskId
 */
export const enteredAncestor = (session, taskId) =>
  entered().findLast((attempt) => attempt.isAbove(taskId) && isReachedBy(session, attempt));

/** @param {Session} session @param {(attempt: Attempt) => boolean} fits @param {Attempt} [last] */
function candidates(session, fits, last) {
  const matches = (/** @type {Attempt} */ attempt) => fits(attempt) && isReachedBy(session, attempt);
  const innermost = entered().findLast(matches);
  if (innermost) return [innermost];
  // A callback of an older emitter or pool is outside the context, as is all code in a browser.
  return [...new Set([...running, ...(last ? [last] : [])])].filter(matches);
}

/**
 * Whether code outside a running attempt's context may belong to an earlier attempt that failed.
 * @param {Session} session
 * @param {Attempt} attempt
 */
const mayBeLeftOver = (session, attempt) =>
  attempt.isOpen && !entered().includes(attempt) && failuresOf(session, attempt.taskId).length > 0;

/** @param {Omit<Address, "taskId">} place @param {string} taskId */
const failuresOf = (place, taskId) => failed.filter((one) => one.taskId === taskId && isReachedBy(place, one));

/**
 * A tenant that is not known, as with an Entra token, may be any.
 * @param {Omit<Address, "taskId">} session
 * @param {Address} attempt
 */
function isReachedBy({ url, tenant }, attempt) {
  const [one, other] = [url, attempt.url].map((text) => text.replace("//localhost", "//127.0.0.1"));
  return one === other && (tenant === attempt.tenant || tenant === "*" || attempt.tenant === "*");
}
