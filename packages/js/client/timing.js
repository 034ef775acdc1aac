/** The seconds on a clock that is never set back. */
export const now = () => performance.now() / 1000;

/** Throws the signal's reason as soon as it is aborted. @param {number} seconds @param {AbortSignal} [signal] */
export async function sleep(seconds, signal) {
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;
  try {
    const elapsed = new Promise((resolve) => {
      timer = setTimeout(resolve, Math.max(0, seconds) * 1000);
    });
    await unlessAborted(elapsed, signal);
  } finally {
    clearTimeout(timer);
  }
}

/**
 * Settles as the promise does, or with the signal's reason if that comes first.
 * @template T
 * @param {Promise<T>} promise
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export function unlessAborted(promise, signal) {
  if (!signal) return promise;
  return new Promise((resolve, reject) => {
    const stopListening = onAbort(signal, () => reject(signal.reason));
    promise.then(resolve, reject).finally(stopListening);
  });
}

/**
 * The listeners of each signal. They share one real listener, since Node warns of a signal that has over ten.
 * @type {WeakMap<EventTarget, Set<() => void>>}
 */
const listenersOf = new WeakMap();

/** @this {AbortSignal} */
function callListeners() {
  for (const listener of listenersOf.get(this) ?? []) listener();
}

/**
 * Calls the listener once the signal is aborted. Returns a function that removes it.
 * @param {AbortSignal | undefined} signal
 * @param {() => void} listener
 */
export function onAbort(signal, listener) {
  if (signal?.aborted) listener();
  if (!signal || signal.aborted) return () => {};
  const listeners = listenersOf.get(signal) ?? new Set();
  listenersOf.set(signal, listeners.add(listener));
  signal.addEventListener("abort", callListeners);
  return () => {
    listeners.delete(listener);
    if (listeners.size === 0) signal.removeEventListener("abort", callListeners);
  };
}

/**
 * A signal that is aborted with the first of these. It holds on to them, because Node may otherwise collect one that
 * `AbortSignal.timeout` made before it has fired.
 * @param {AbortSignal[]} sources
 * @returns {AbortSignal}
 */
export const anySignal = (...sources) => Object.assign(AbortSignal.any(sources), { sources });
