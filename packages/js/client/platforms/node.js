/** @import { Platform, Reply, Request } from "../types.js" */

import { AsyncLocalStorage } from "node:async_hooks";
import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import * as files from "node:fs/promises";
import http from "node:http";
import https from "node:https";
import { hostname } from "node:os";
import { dirname, join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { invalid, NoAnswer, shown } from "../errors.js";
import { randomId } from "../ids.js";
import { onAbort } from "../timing.js";

/** @type {Platform} */
export const node = {
  send,
  hash: () => createHash("sha256"),
  readFile: (path) => createReadStream(path, { highWaterMark: 2 ** 20 }),
  writeFile,
  nextTurn: setImmediate,
  context: new AsyncLocalStorage(),
  stepContext: new AsyncLocalStorage(),
  variables: process.env,
  worker: `${hostname()}:${process.pid}`.slice(-200),
  origin: undefined,
};

/**
 * Uses node:http, which takes less time for a request than `fetch`, and tells whether one has left. Its global agents
 * keep connections open without keeping the process alive.
 * @param {Request} request
 * @returns {Promise<Reply>}
 */
function send({ method, url, headers, body, timeout, signal }) {
  return new Promise((resolve, reject) => {
    const isSecure = url.startsWith("https:");
    const request = (isSecure ? https : http).request(url, { method, headers, timeout: timeout * 1000 });
    let sent = false;

    /** @param {Error & { code?: string }} error */
    function fail(error) {
      reject(new NoAnswer(error.message || `${error.code}`, sent));
      request.destroy();
    }

    const stopListening = onAbort(signal, () => fail(new Error("aborted")));
    request.on("close", stopListening).on("error", fail);
    request.on("timeout", () => fail(new Error(`it was silent for ${timeout} s`)));
    request.on("socket", (socket) => {
      // The agent does not restart the timer of a connection that it uses again.
      socket.setTimeout(timeout * 1000);
      sent = !socket.connecting;
      if (sent) return;
      socket.once(isSecure ? "secureConnect" : "connect", () => {
        sent = true;
      });
    });
    request.on("response", (response) => {
      const { socket, statusCode: status = 0 } = response;
      const received = /** @type {Reply["headers"]} */ (response.headers);
      /** @type {Buffer[]} */
      const pieces = [];
      response.on("error", fail).on("data", (piece) => pieces.push(piece));
      response.on("end", () =>
        resolve({ status, headers: received, body: Buffer.concat(pieces), hangUp: () => socket.destroy() }),
      );
    });
    // Without a length, Node would send some bodies in chunks, which the Functions host drops.
    if (body) request.setHeader("content-length", body.length);
    request.end(body);
  });
}

/** @type {Platform["writeFile"]} */
async function writeFile(path, pieces) {
  const target = await files.realpath(path).catch(() => path);
  const existing = await files.stat(target).catch(() => null);
  if (existing && !existing.isFile()) throw invalid(`${shown(path)} is a folder, a pipe or a device. Name a file.`);
  const draft = join(dirname(target), `.taskstate-${randomId()}.part`);
  const file = await files.open(draft, "wx", existing?.mode);
  try {
    await files.writeFile(file, pieces);
    await file.datasync();
    await file.close();
    await files.rename(draft, target);
  } finally {
    await file.close();
    await files.rm(draft, { force: true });
  }
}
