// The difference between two texts, word by word.

/** Past this many changed words the search costs too much, and all between the first and the last change is shown. */
const MOST_CHANGES = 1000;

/** @typedef {[kind: "same" | "removed" | "added", text: string]} Piece */

/** @param {string} before @param {string} after @returns {Piece[]} */
export function difference(before, after) {
  const [old, next] = [before, after].map((text) => text.match(/\s+|[\p{L}\p{N}]{1,40}|./gsu) ?? []);
  let [head, tail] = [0, 0];
  const shorter = Math.min(old.length, next.length);
  while (head < shorter && old[head] === next[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === next.at(-1 - tail)) tail++;
  const [from, to] = [old, next].map((words) => words.slice(head, words.length - tail));
  /** @type {Piece[]} */
  const middle = shortestEdit(from, to) ?? [
    ["removed", from.join("")],
    ["added", to.join("")],
  ];
  return joined([["same", old.slice(0, head).join("")], ...middle, ["same", old.slice(old.length - tail).join("")]]);
}

/**
 * Myers's algorithm. After each number of changes, `paths` has the path that gets furthest on each diagonal.
 * @param {string[]} from
 * @param {string[]} to
 */
function shortestEdit(from, to) {
  /** @typedef {{ start: number, end: number, change?: Piece, previous?: Path }} Path `from[start..end]` is unchanged. */
  /** @type {Map<number, Path>} */
  const paths = new Map();
  for (let changes = 0; changes <= MOST_CHANGES; changes++) {
    for (let diagonal = -changes; diagonal <= changes; diagonal += 2) {
      const [left, above] = [paths.get(diagonal - 1), paths.get(diagonal + 1)];
      /** @type {Path} */
      let path = { start: 0, end: 0 };
      if (above && (!left || left.end < above.end)) {
        path = { start: above.end, end: 0, change: ["added", to[above.end - diagonal - 1]], previous: above };
      } else if (left) {
        path = { start: left.end + 1, end: 0, change: ["removed", from[left.end]], previous: left };
      }
      path.end = path.start;
      while (path.end < from.length && from[path.end] === to[path.end - diagonal]) path.end++;
      paths.set(diagonal, path);
      if (path.end < from.length || path.end - diagonal < to.length) continue;

      /** @type {Piece[]} */
      const pieces = [];
      for (let /** @type {Path | undefined} */ step = path; step; step = step.previous) {
        pieces.push(["same", from.slice(step.start, step.end).join("")], step.change ?? ["same", ""]);
      }
      return pieces.reverse();
    }
  }
  return null;
}

/** @param {Piece[]} pieces */
function joined(pieces) {
  /** @type {Piece[]} */
  const runs = [];
  for (const [kind, text] of pieces.filter(([, text]) => text)) {
    const last = runs.at(-1);
    if (last?.[0] === kind) last[1] += text;
    else runs.push([kind, text]);
  }
  return runs;
}
