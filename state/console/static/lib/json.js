// JSON handled as text. Parsing it would round large numbers and reorder members.

import { tokens } from "../client/json-tokens.js";

/** @typedef {"name" | "string" | "number" | "literal" | "plain"} Kind */

/**
 * Indented, in pieces that can each be given a colour.
 * @param {string} text
 * @returns {Generator<[Kind, string]>}
 */
export function* formatted(text) {
  /** @type {string[]} */
  const open = [];
  const newLine = () => `\n${"  ".repeat(open.length)}`;
  let previous = "";
  for (const [start, end] of tokens(text)) {
    const token = text.slice(start, end);
    const isFirst = previous === "{" || previous === "[";
    if (token === "}" || token === "]") {
      open.pop();
      yield ["plain", isFirst ? token : newLine() + token];
    } else {
      if (isFirst || previous === ",") yield ["plain", newLine()];
      yield [kindOf(token, open.at(-1) === "{" && previous !== ":"), token === ":" ? ": " : token];
      if (token === "{" || token === "[") open.push(token);
    }
    previous = token;
  }
}

/** @param {string} text */
export const indented = (text) => Array.from(formatted(text), ([, piece]) => piece).join("");

/**
 * What someone typed, checked and without its white space.
 * @param {string} typed
 */
export function compact(typed) {
  const text = typed.trim();
  try {
    JSON.parse(text);
  } catch (error) {
    const [, line, column] = /line (\d+) column (\d+)/.exec(String(error)) ?? [];
    const where = line ? `, from line ${line}, column ${column} on` : "";
    throw new Error(`This is not JSON${where}. Text needs double quotes, and every quote and bracket needs its pair.`);
  }
  return Array.from(tokens(text), ([start, end]) => text.slice(start, end)).join("");
}

/** @param {string} token @param {boolean} isName @returns {Kind} */
function kindOf(token, isName) {
  if (token[0] === '"') return isName ? "name" : "string";
  if (/^[-\d]/.test(token)) return "number";
  return /^[tfn]/.test(token) ? "literal" : "plain";
}
