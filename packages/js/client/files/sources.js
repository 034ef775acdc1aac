// Reads whatever a caller uploads as blocks of bytes.

/** @import { Source, Value } from "../types.js" */

import { bytesOf } from "../bytes.js";
import { invalid, shown } from "../errors.js";
import { isBytes } from "../json.js";
import { platform } from "../platforms/current.js";
import { unlessAborted } from "../timing.js";

export const BLOCK_BYTES = 8 * 2 ** 20;
const FIRST_BYTES = 64 * 1024;

/** Whether a source gives nothing when it is read a second time. @param {Source} source */
export const isReadOnce = (source) =>
  !(typeof source === "string" || isBytes(source) || source instanceof Blob || Array.isArray(source));

/** The streams and iterators that an upload has begun to read. @type {WeakSet<object>} */
const begun = new WeakSet();

/**
 * Refuses a stream or an iterator that has been read before. What is left of it would pass for the whole file.
 * @param {Value} source
 */
export function claim(source) {
  if (!(source?.next || source?.pipe || source?.getReader)) return;
  if (begun.has(source) || source.readableEnded || isDisturbed(source))
    throw invalid("The source is used up. Make a new one for each upload.");
  begun.add(source);
}

/**
 * Whether it is a web stream that has been read or canceled. Only its refusal as a body shows that.
 * @param {Value} source
 */
function isDisturbed(source) {
  try {
    if (source instanceof ReadableStream) new Response(source);
    return false;
  } catch {
    return true;
  }
}

/**
 * Yields the source's bytes in full blocks, and last of all the rest, which may be empty. Each block is a copy, since a
 * source may fill one buffer again and again.
 * @param {Source} source
 * @param {AbortSignal | undefined} signal
 * @param {() => unknown} onPiece Is awaited after each piece that the source gives.
 * @returns {AsyncGenerator<{ bytes: Uint8Array, isLast: boolean }>}
 */
export async function* blocksOf(source, signal, onPiece) {
  const pieces = piecesOf(source);
  let [block, filled, count] = [new Uint8Array(FIRST_BYTES), 0, 0];
  try {
    for (;;) {
      const { done, value } = await unlessAborted(pieces.next(), signal);
      if (done) break;
      for (let rest = value; rest.length > 0; ) {
        if (filled === block.length) {
          const full = block;
          // Blocks double after each 10,000, so that their number stays within storage's limit.
          block = new Uint8Array(BLOCK_BYTES * 2 ** Math.floor(count / 10_000));
          if (full.length < BLOCK_BYTES) block.set(full);
          else {
            yield { bytes: full, isLast: false };
            [filled, count] = [0, count + 1];
          }
        }
        const part = rest.subarray(0, block.length - filled);
        block.set(part, filled);
        [filled, rest] = [filled + part.length, rest.subarray(part.length)];
      }
      await onPiece();
    }
  } finally {
    // This closes the source. It is not awaited, since a source that has stalled would hold it up for ever.
    pieces.return().catch(() => {});
    if (signal?.aborted) Object(source).destroy?.(); // a stalled Node stream could keep the process alive
  }
  yield { bytes: block.subarray(0, filled), isLast: true };
}

/** @param {Value} source @returns {AsyncGenerator<Uint8Array, void>} */
async function* piecesOf(source) {
  // A text may be cut between the halves of a surrogate pair, so a first half waits for the next piece.
  let half = "";
  for await (const piece of iterableOf(source)) {
    if (typeof piece === "string") {
      const text = half + piece;
      half = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : "";
      const whole = half ? text.slice(0, -1) : text;
      if (!whole.isWellFormed()) throw invalid("The source gave text with a lone surrogate.");
      yield bytesOf(whole);
    } else if (!isBytes(piece)) throw invalid(`A source gives bytes or text, not ${shown(piece)}.`);
    else if (half) break;
    else yield bytesOf(piece);
  }
  if (half) throw invalid("The source gave text with a lone surrogate.");
}

/** @param {Value} source @returns {Iterable<unknown> | AsyncIterable<unknown>} */
function iterableOf(source) {
  if (typeof source === "string") return platform.readFile(source);
  if (isBytes(source)) return [source];
  if (source instanceof Blob) return slicesOf(source);
  if (source?.[Symbol.asyncIterator] || source?.[Symbol.iterator]) return source;
  throw invalid(`A source is a path, bytes, a Blob, a stream or an iterable, not ${shown(source)}.`);
}

/** @param {Blob} blob */
async function* slicesOf(blob) {
  for (let start = 0; start < blob.size; start += BLOCK_BYTES)
    yield blob.slice(start, start + BLOCK_BYTES).arrayBuffer();
}
