// Which attempts' and steps' functions the running code descends from. That is a guess, since a shared timer, emitter or
// queue runs one caller's code in the context of another. So it never says which attempt a write belongs to.

/** @import { Session } from "../http/session.js" */
/** @import { Block } from "./block.js" */
/** @import { Attempt } from "./attempt.js" */

import { platform } from "../platforms/current.js";

/** A consumer that begins each attempt from inside the last one must not keep them all in memory. */
const MOST_NESTED = 16;

/** The attempts, with the innermost last. */
export const enclosingAttempts = () => platform.context.getStore() ?? [];

/** @template T @param {Attempt} attempt @param {() => T} work */
export const runInside = (attempt, work) =>
  platform.context.run([...enclosingAttempts(), attempt].slice(-MOST_NESTED), () => runInSteps([], work));

/** @type {Set<Block>} */
const runningSteps = new Set();

/** @template T @param {Block[]} steps @param {() => T} work */
const runInSteps = (steps, work) => (platform.stepContext ? platform.stepContext.run(steps, work) : work());

/**
 * Runs a step's function as a block.
 * @template T
 * @param {Block} step
 * @param {() => T} work
 */
export async function runAsStep(step, work) {
  const steps = [...enclosingSteps(true), step];
  runningSteps.add(step);
  try {
    return await step.run(() => runInSteps(steps, work));
  } finally {
    runningSteps.delete(step);
  }
}

/**
 * The steps whose functions the running code descends from. A browser cannot tell, so there a write counts for every
 * step that is running, unless it is a step itself: steps that run side by side must not wait for each other.
 * @param {boolean} isStep
 */
export function enclosingSteps(isStep) {
  if (!platform.stepContext) return isStep ? [] : [...runningSteps];
  return (platform.stepContext.getStore() ?? []).filter((step) => runningSteps.has(step));
}

/** The innermost attempt of a task above this one. @param {Session} session @param {string} taskId In its stored form. */
export const callingAncestor = (session, taskId) =>
  enclosingAttempts().findLast((attempt) => attempt.isAbove(taskId) && attempt.sharesTasksWith(session));
