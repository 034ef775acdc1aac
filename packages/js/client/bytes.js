// Text as bytes and back, and the hash of either.

import { StateError } from "./errors.js";
import { platform } from "./platforms/current.js";

const [encoder, decoder] = [new TextEncoder(), new TextDecoder()];

/** @param {string | ArrayBuffer | ArrayBufferView} data @returns {Uint8Array} */
export function bytesOf(data) {
  if (typeof data === "string") return encoder.encode(data);
  return ArrayBuffer.isView(data)
    ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength)
    : new Uint8Array(data);
}

/** @param {Uint8Array} bytes */
export const textOf = (bytes) => decoder.decode(bytes);

/** @param {Uint8Array[]} pieces */
export function joined(pieces) {
  const whole = platform.allocate(pieces.reduce((size, piece) => size + piece.length, 0));
  let offset = 0;
  for (const piece of pieces) {
    whole.set(piece, offset);
    offset += piece.length;
  }
  return whole;
}

/** The SHA-256 in hex, or null if the platform cannot compute it. @param {Uint8Array} bytes */
export function checksum(bytes) {
  const hash = platform.hash();
  hash.update(bytes);
  return hash.digest();
}

/** The SHA-256 in hex, for a caller that cannot do without it. @param {string | ArrayBuffer | ArrayBufferView} data */
export async function sha256(data) {
  const digest = await checksum(bytesOf(data));
  if (!digest) throw new StateError("misconfigured", "This needs SHA-256, which a page has only on HTTPS or loopback.");
  return digest;
}
