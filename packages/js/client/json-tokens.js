// Finds the parts of a JSON text without parsing it.

/**
 * The start and end of each token.
 * @param {string} text Valid JSON, or the beginning of some.
 * @returns {Generator<[number, number]>}
 */
export function* tokens(text) {
  const next = /["{}[\]:,]|[^\s"{}[\]:,]+/g;
  for (let match = next.exec(text); match; match = next.exec(text)) {
    if (match[0] === '"') {
      // A loop finds the string's end, since a pattern for a whole string runs out of stack on a long one.
      let end = next.lastIndex;
      while (end < text.length && text[end] !== '"') end += text[end] === "\\" ? 2 : 1;
      next.lastIndex = end + 1;
    }
    yield [match.index, next.lastIndex];
  }
}

/** The text of an object's member. @param {string} text @param {string} name */
export function memberText(text, name) {
  const quoted = JSON.stringify(name);
  let [depth, from, previous] = [0, 0, ""];
  for (const [start, end] of tokens(text)) {
    const token = text.slice(start, end);
    if (depth === 1 && from && (token === "," || token === "}")) return text.slice(from, start).trim();
    if (depth === 1 && token === ":" && previous === quoted) from = end;
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    previous = token;
  }
  return undefined;
}
