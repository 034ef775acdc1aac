// Filters on tags and values, from what people type to what the API takes.

import { compact } from "../../lib/json.js";

/** @type {Record<string, string>} */
const OPERATORS = { "=": "eq", "==": "eq", "!=": "ne", ">": "gt", ">=": "gte", "<": "lt", "<=": "lte" };

/** At commas, but for those in double quotes. @param {string} typed */
const parts = (typed) => (typed.match(/(?:"(?:[^"\\]|\\.)*"|[^,])+/g) ?? []).map((part) => part.trim()).filter(Boolean);

/** From `region:eu, note:"a, b"`. @param {string} typed */
export const tagFilter = (typed) =>
  parts(typed).map((part) => {
    const [, name, value] = /^([^:]+?)\s*:\s*(.*)$/.exec(part) ?? [];
    if (!name) throw new Error(`“${part}” is not a tag. Write it as name:value.`);
    return `${name}:${value.startsWith('"') ? JSON.parse(compact(value)) : value}`;
  });

/**
 * From `status = open, customer.age >= 18`, or the API's own JSON. Built as text, so that numbers stay exact.
 * @param {string} typed
 */
export function valueFilter(typed) {
  if (typed.trim().startsWith("{")) return compact(typed);
  const seen = new Set();
  const conditions = parts(typed).map((part) => {
    const [, name, sign, value] = /^(.+?)\s*(==|!=|>=|<=|=|>|<)\s*(.+)$/.exec(part) ?? [];
    if (!name) throw new Error(`“${part}” is not a condition. Write it like status = open, or total > 100.`);
    if (!value.startsWith('"') && /^'|[=<>]/.test(value)) {
      throw new Error(`“${part}” is unclear. Put commas between conditions, text in double quotes, and > before =.`);
    }
    if (seen.has(`${OPERATORS[sign]} ${name}`)) throw new Error(`“${name} ${sign}” is there twice. Keep one.`);
    seen.add(`${OPERATORS[sign]} ${name}`);
    return { name, test: `"${OPERATORS[sign]}":${asJson(value, /[<>]/.test(sign))}` };
  });
  const members = [...Map.groupBy(conditions, ({ name }) => name)].map(
    ([name, tests]) => `${JSON.stringify(name)}:{${tests.map(({ test }) => test)}}`,
  );
  return members.length > 0 ? `{${members}}` : "";
}

/**
 * A bare word is text, unless it looks meant as something else. Types are never converted, so such text would match
 * the wrong entries, or none.
 * @param {string} value
 * @param {boolean} isOrdered Whether the comparison is by size.
 */
function asJson(value, isOrdered) {
  if (/^(true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|".*)$/.test(value)) return compact(value);
  const isDate = /^\d{4}-\d\d-\d\d(T[\d:.+Z-]+)?$/.test(value);
  if (!isDate && (isOrdered || /^[-+]?\.?\d|^(true|false|null)$/i.test(value))) {
    throw new Error(
      `“${value}” is unclear. Write a number like 100 or 0.5, true in lower case, and text in double quotes.`,
    );
  }
  return JSON.stringify(value);
}
