/** A refusal or a failure, with a stable `code` and a message that names the cause. */
export class StateError extends Error {
  name = "StateError";

  /**
   * @param {string} code One of the API's error codes, or of the few that only the client has.
   * @param {string} message
   * @param {{ retryAfter?: number, operationIndex?: number, newerAttempt?: number }} [details]
   */
  constructor(code, message, { retryAfter, operationIndex, newerAttempt } = {}) {
    super(message);
    this.code = code;
    if (retryAfter !== undefined) this.retryAfter = retryAfter;
    if (operationIndex !== undefined) this.operationIndex = operationIndex;
    if (newerAttempt !== undefined) this.newerAttempt = newerAttempt;
  }
}

/** Throw it inside `running` to say why the task failed. Of any other error, only the name is reported. */
export class TaskFailed extends Error {
  name = "TaskFailed";

  /** @param {string} reason @param {{ retry?: boolean, cause?: unknown }} [options] `retry: false` makes it final. */
  constructor(reason, options = {}) {
    super(reason, options);
    this.retry = options.retry ?? true;
  }
}

/** No whole reply arrived. Only the session sees this error, and decides what it means. */
export class NoAnswer extends Error {
  /** @param {string} cause @param {boolean} sent Whether the request may have reached the server. */
  constructor(cause, sent) {
    super(cause);
    this.sent = sent;
  }
}

/** The codes which say that the app or its storage is down or overloaded, and nothing about the request. */
export const OUTAGES = ["unavailable", "throttled", "outcome_unknown"];

/** The codes which say that an attempt has been ended from outside. */
export const STOPS = ["superseded", "task_canceled"];

/** @param {unknown} error @param {...string} codes */
export const hasCode = (error, ...codes) => error instanceof StateError && codes.includes(error.code);

/** @param {string} message */
export const invalid = (message) => new StateError("invalid_request", message);

/**
 * Makes a handler for `catch` that gives undefined for these codes, and throws any other error.
 * @param {...string} codes
 */
export const ignoring =
  (...codes) =>
  (/** @type {unknown} */ error) => {
    if (!hasCode(error, ...codes)) throw error;
    return undefined;
  };

/** Names a caller's argument in a message. @param {unknown} value */
export function shown(value) {
  if (typeof value === "string") return JSON.stringify(value.slice(0, 160));
  if (value instanceof Promise) return "a Promise, which needs an `await`";
  return Object(value) === value ? `an instance of ${value?.constructor?.name ?? "Object"}` : String(value);
}
