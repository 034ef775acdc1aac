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
  const conditions = parts(typed).map((part) => {
    const [, name, sign, value] = /^(.+?)\s*(==|!=|>=|<=|=|>|<)\s*(.+)$/.exec(part) ?? [];
    if (!name) throw new Error(`“${part}” is not a condition. Write it like status = open, or total > 100.`);
    if (!value.startsWith('"') && /^'|[=<>]/.test(value)) {
      throw new Error(`“${part}” is unclear. Put commas between conditions, text in double quotes, and > before =.`);
    }
    return { name, test: `"${OPERATORS[sign]}":${asJson(value)}` };
  });
  const members = [...Map.groupBy(conditions, ({ name }) => name)].map(
    ([name, tests]) => `${JSON.stringify(name)}:{${tests.map(({ test }) => test)}}`,
  );
  return members.length > 0 ? `{${members}}` : "";
}

/** A bare word is text. @param {string} value */
const asJson = (value) =>
  /^(true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|".*)$/.test(value) ? compact(value) : JSON.stringify(value);
