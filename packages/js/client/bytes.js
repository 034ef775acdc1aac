// Text as bytes and back, and the hash of either.

import { hex } from "./ids.js";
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
  const whole = new Uint8Array(pieces.reduce((size, piece) => size + piece.length, 0));
  let offset = 0;
  for (const piece of pieces) {
    whole.set(piece, offset);
    offset += piece.length;
  }
  return whole;
}

/** The SHA-256 in hex. @param {string | ArrayBuffer | ArrayBufferView} data */
export function sha256(data) {
  const hash = platform.hash();
  hash.update(bytesOf(data));
  return hex(hash.digest());
}
