// How an attempt's error is reported: its name in the task's record, and its details as sensitive state.

/** @import { Session } from "../http/session.js" */
/** @import { TaskInfo } from "../types.js" */

import { writeEntry } from "../entries/writing.js";
import { StateError, TaskFailed } from "../errors.js";
import { WriteName } from "../http/write-names.js";
import { now } from "../timing.js";
import { asMessage } from "./attempt.js";

const KEPT_ATTEMPTS = 20;
const MOST_SCANNED_CHARACTERS = 100_000;
/** Each finds a secret. Its group is the text before the secret. */
const SECRETS = [
  /()(?<![\w-])(?=[\w-]*eyJ)[\w-]+\.[\w-]*\.[\w-]*/g, // a JWT, with whatever is joined to it
  /(:\/\/)(?:[^\s/:]{0,256}:\S{1,256}|[^\s/]{1,256})(?=@)/g, // a URL's user and password
  /(\bBearer |[?&][\w.-]{1,40}=|(?:sig|signature|token|key|secret|password|pwd)(?:=|%3D))[^\s&;'"<>]+/gi,
];

/**
 * An error's message could hold a secret, and a task's failure is for anyone with tasks:read.
 * @param {unknown} failure
 */
export function failureReport(failure) {
  const isStated = failure instanceof TaskFailed;
  const reason = (isStated && failure.message) || nameOf(failure);
  return {
    status: "failed",
    failure: asMessage(masked(reason)),
    retry: isStated && !failure.retry ? false : undefined,
  };
}

/**
 * Saves the error's details. It never rejects: the token may not allow the write, which must not hide the error itself.
 * @param {Session} session
 * @param {string} scope The path of the task's state.
 * @param {TaskInfo} task As it was when the attempt began.
 * @param {unknown} failure
 */
export async function keepError(session, scope, task, failure) {
  const brief = session.with({ ends: now() + 10 });
  const { number } = task.attempts[task.attempts.length - 1];
  const pathOf = (/** @type {number} */ which) => `${scope}/state/taskstate::error::${which}`;
  try {
    const { message = failure, stack = "" } = Object(failure);
    // Secrets are masked before the cut, which could leave a part that no longer looks like one.
    const [text, traceback] = [masked(`${message}`).slice(0, 2000), masked(`${stack}`).slice(0, 8000)];
    const value = { number, type: nameOf(failure), message: text.toWellFormed(), traceback: traceback.toWellFormed() };
    await writeEntry(brief, "PUT", pathOf(number), { value, sensitive: true, concurrency: "lastWrite" });
    if (number > KEPT_ATTEMPTS) await brief.call("DELETE", pathOf(number - KEPT_ATTEMPTS), { name: new WriteName() });
  } catch {}
}

/** @param {unknown} failure */
function nameOf(failure) {
  if (failure instanceof StateError) return `StateError ${failure.code}`;
  if (!(failure instanceof Error)) return "Error";
  return `${failure.name === "Error" ? failure.constructor.name || "Error" : failure.name}`;
}

/** @param {string} text */
const masked = (text) =>
  SECRETS.reduce((rest, secret) => rest.replace(secret, "$1***"), text.slice(0, MOST_SCANNED_CHARACTERS));
