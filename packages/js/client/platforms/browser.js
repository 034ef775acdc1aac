/** @import { Platform, Reply, Request } from "../types.js" */

import { invalid, NoAnswer } from "../errors.js";
import { hex } from "../ids.js";
import { onAbort, sleep } from "../timing.js";

/** A browser can hash only what it holds in memory. */
const MOST_HASHED_BYTES = 256 * 2 ** 20;

/** @type {Platform} */
export const browser = {
  send,
  hash,
  allocate: (size) => new Uint8Array(size),
  readFile: noFiles,
  writeFile: noFiles,
  watchRejections,
  // A browser tells of a rejection in a task of its own, which may come after the first timer.
  nextTurn: () => sleep(0).then(() => sleep(0)),
  context: { run: (_, work) => work(), getStore: () => undefined },
  variables: {},
  worker: "browser",
  origin: globalThis.location?.origin,
};

/**
 * Uses XMLHttpRequest, because `fetch` does not tell how much it has sent, and so whether an upload is slow or stalled.
 * @param {Request} request
 * @returns {Promise<Reply>}
 */
function send({ method, url, headers, body, timeout, signal, onSent }) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    let cause = "the connection failed";
    /** @type {ReturnType<typeof setTimeout> | undefined} */
    let silence;

    function restartTimer() {
      clearTimeout(silence);
      silence = setTimeout(() => {
        cause = `it was silent for ${timeout} s`;
        request.abort();
      }, timeout * 1000);
    }

    request.open(method, url);
    for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
    request.responseType = "arraybuffer";
    request.onprogress = restartTimer;
    request.upload.onprogress = ({ loaded }) => {
      restartTimer();
      onSent?.(loaded);
    };
    const stopListening = onAbort(signal, () => request.abort());
    request.onloadend = () => {
      clearTimeout(silence);
      stopListening();
      if (!request.status) return reject(new NoAnswer(cause, true));
      const lines = request.getAllResponseHeaders().matchAll(/^(.+?): (.*)$/gm);
      const received = Object.fromEntries(Array.from(lines, ([, name, value]) => [name, value]));
      resolve({ status: request.status, headers: received, body: new Uint8Array(request.response) });
    };
    restartTimer();
    request.send(/** @type {BufferSource | undefined} */ (body));
  });
}

/** @type {Platform["hash"]} */
function hash() {
  /** @type {Blob[] | null} */
  let pieces = crypto.subtle ? [] : null;
  let size = 0;
  return {
    update(bytes) {
      size += bytes.length;
      if (size > MOST_HASHED_BYTES) pieces = null;
      pieces?.push(new Blob([/** @type {BufferSource} */ (bytes)]));
    },
    digest: async () =>
      pieces && hex(new Uint8Array(await crypto.subtle.digest("SHA-256", await new Blob(pieces).arrayBuffer()))),
  };
}

let stopWatching = () => {};

/** @type {Platform["watchRejections"]} */
function watchRejections(listener) {
  stopWatching();
  if (!listener) return;
  const hear = (/** @type {PromiseRejectionEvent} */ event) => listener(event.reason);
  addEventListener("unhandledrejection", hear);
  stopWatching = () => removeEventListener("unhandledrejection", hear);
}

/** @returns {never} */
function noFiles() {
  throw invalid("A string is the path of a file, which a browser cannot reach. Use a Blob or bytes.");
}
