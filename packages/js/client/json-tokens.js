// Finds and changes the parts of a JSON text without parsing it.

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

/** The texts of an object's members, by name. Any other value has none. @param {string} text */
export function membersOf(text) {
  /** @type {Map<string, string>} */
  const members = new Map();
  if (!isObject(text)) return members;
  let [depth, from, name, previous] = [0, 0, "", ""];
  for (const [start, end] of tokens(text)) {
    const token = text.slice(start, end);
    if (depth === 1 && token === ":") [name, from] = [JSON.parse(previous), end];
    if (depth === 1 && from && (token === "," || token === "}")) members.set(name, text.slice(from, start).trim());
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    previous = token;
  }
  return members;
}

/**
 * Applies a JSON merge patch (RFC 7396). As in the app, the members that it does not name keep their text.
 * @param {string} target
 * @param {string} patch
 * @returns {string}
 */
export function merged(target, patch) {
  if (!isObject(patch)) return patch;
  const members = membersOf(target);
  for (const [name, change] of membersOf(patch)) {
    if (change === "null") members.delete(name);
    else members.set(name, merged(members.get(name) ?? "null", change));
  }
  return `{${Array.from(members, ([name, text]) => `${JSON.stringify(name)}:${text}`).join(",")}}`;
}

/** @param {string} text */
const isObject = (text) => text.trimStart().startsWith("{");
