// Which attempts' functions the running code descends from. That is a guess, since a shared timer, emitter or queue runs
// one caller's code in the context of another. So it may delay, fail or refuse an attempt, but never names a write's.

/** @import { Session } from "../http/session.js" */
/** @import { Attempt } from "./attempt.js" */

import { platform } from "../platforms/current.js";

/** A consumer that begins each attempt from inside the last one must not keep them all in memory. */
const MOST_NESTED = 16;

/** The attempts, with the innermost last. */
export const enclosingAttempts = () => platform.context.getStore() ?? [];

/** @template T @param {Attempt} attempt @param {() => T} work */
export const runInside = (attempt, work) =>
  platform.context.run([...enclosingAttempts(), attempt].slice(-MOST_NESTED), work);

/** The innermost attempt of a task above this one. @param {Session} session @param {string} taskId In its stored form. */
export const callingAncestor = (session, taskId) =>
  enclosingAttempts().findLast((attempt) => attempt.isAbove(taskId) && attempt.sharesTasksWith(session));
