/** @import { Platform, Reply, Request } from "../types.js" */

import { invalid, NoAnswer } from "../errors.js";
import { onAbort, sleep } from "../timing.js";
import { Sha256 } from "./sha256.js";

/** @type {Platform} */
export const browser = {
  send,
  hash: () => new Sha256(),
  readFile: noFiles,
  writeFile: noFiles,
  nextTurn: () => sleep(0),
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

/** @returns {never} */
function noFiles() {
  throw invalid("A string is the path of a file, which a browser cannot reach. Use a Blob or bytes.");
}
