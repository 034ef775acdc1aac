// How often, and after what pause, a request is sent again.

/** @import { StateError } from "../errors.js" */

export const NOTHING_WRITTEN = ["throttled", "unavailable", "cleanup_in_progress", "request_timeout"];
const LONGEST_PAUSE = 60;

/**
 * The pause before a retry. It is short at first, for a cut connection, and then outlasts a restart.
 * @param {number} failures
 */
export const backoff = (failures) => (0.5 + Math.random() / 2) * Math.min(0.01 * 4 ** failures, 5);

/** The pause after another writer has come first. @param {number} conflicts */
export const conflictPause = (conflicts) => Math.random() * backoff(Math.min(conflicts / 2, 3));

/**
 * Makes one call's allowance: a function that gives the pause before the next try, or null if the call should give up.
 * A failure uses up one of `retries`. A 429 does not, since the caller's turn will come, so it uses up `patience`.
 * @param {number} retries
 * @param {number} patience In seconds.
 */
export function allowance(retries, patience) {
  let [failures, throttles, waited] = [0, 0, 0];
  return (/** @type {StateError} */ { code, retryAfter = 0 }) => {
    if (retries === 0 || retryAfter > LONGEST_PAUSE) return null;
    if (code !== "throttled") return failures < retries ? Math.max(retryAfter, backoff(failures++)) : null;
    const pause = Math.max(retryAfter, 0) + Math.min(backoff(throttles++), Math.max(retryAfter, 1));
    waited += pause;
    return waited <= patience ? pause : null;
  };
}
