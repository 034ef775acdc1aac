// SHA-256 (FIPS 180-4) for a browser, whose own cannot hash a file in pieces, and is missing from a page on plain HTTP.

/** @type {number[]} */
const PRIMES = [];
for (let number = 2; PRIMES.length < 64; number++) if (PRIMES.every((prime) => number % prime)) PRIMES.push(number);

/** The first 32 bits after the point. @param {number} root */
const fraction = (root) => (root % 1) * 2 ** 32;
const FIRST_STATE = Int32Array.from(PRIMES.slice(0, 8), (prime) => fraction(Math.sqrt(prime)));
const CONSTANTS = Int32Array.from(PRIMES, (prime) => fraction(Math.cbrt(prime)));
const words = new Int32Array(64);

/** @param {number} word @param {number} bits */
const rotated = (word, bits) => (word >>> bits) | (word << (32 - bits));

export class Sha256 {
  #state = FIRST_STATE.slice();
  #block = new Uint8Array(64);
  #view = new DataView(this.#block.buffer);
  #size = 0;

  /** @param {Uint8Array} bytes */
  update(bytes) {
    for (let start = 0; start < bytes.length; ) {
      const filled = this.#size % 64;
      const part = bytes.subarray(start, start + 64 - filled);
      this.#block.set(part, filled);
      start += part.length;
      this.#size += part.length;
      if (filled + part.length === 64) compress(this.#state, this.#view);
    }
  }

  digest() {
    const padding = new Uint8Array(72 - ((this.#size + 8) % 64));
    padding[0] = 0x80;
    new DataView(padding.buffer).setBigUint64(padding.length - 8, BigInt(this.#size) * 8n);
    this.update(padding);
    for (const [index, word] of this.#state.entries()) this.#view.setInt32(index * 4, word);
    return this.#block.slice(0, 32);
  }
}

/** @param {Int32Array} state @param {DataView} block */
function compress(state, block) {
  for (let index = 0; index < 16; index++) words[index] = block.getInt32(index * 4);
  for (let index = 16; index < 64; index++) {
    const early = words[index - 15];
    const late = words[index - 2];
    const sigma0 = rotated(early, 7) ^ rotated(early, 18) ^ (early >>> 3);
    const sigma1 = rotated(late, 17) ^ rotated(late, 19) ^ (late >>> 10);
    words[index] = words[index - 16] + sigma0 + words[index - 7] + sigma1;
  }
  let { 0: a, 1: b, 2: c, 3: d, 4: e, 5: f, 6: g, 7: h } = state;
  for (let index = 0; index < 64; index++) {
    const sum0 = rotated(a, 2) ^ rotated(a, 13) ^ rotated(a, 22);
    const sum1 = rotated(e, 6) ^ rotated(e, 11) ^ rotated(e, 25);
    const first = (h + sum1 + ((e & f) ^ (~e & g)) + CONSTANTS[index] + words[index]) | 0;
    const second = (sum0 + ((a & b) ^ (a & c) ^ (b & c))) | 0;
    h = g;
    g = f;
    f = e;
    e = (d + first) | 0;
    d = c;
    c = b;
    b = a;
    a = (first + second) | 0;
  }
  const sums = [a, b, c, d, e, f, g, h];
  for (let index = 0; index < 8; index++) state[index] += sums[index];
}
