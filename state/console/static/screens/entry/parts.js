// What the entry's pane and its dialogs share.

/** @import { Entry } from "../../api/types.js" */

import { h } from "../../lib/dom.js";
import { parseDuration } from "../../lib/format.js";
import { compact } from "../../lib/json.js";
import { durationField } from "../../ui/durations.js";
import { field, textarea } from "../../ui/fields.js";
import { icon } from "../../ui/icons.js";

/** @param {Entry} entry */
export const entryIcon = (entry) => icon(entry.sensitive ? "lock" : entry.hasBlob ? "file" : "value");

/** @param {string} ifEmpty What leaving the TTL empty means. @param {Record<string, string>} tags */
export const ttlAndTagFields = (ifEmpty, tags) =>
  h(
    "div",
    { class: "stack" },
    durationField("Expires in", "ttl", { placeholder: ifEmpty }, "From now: 90s, 1h, 7d or never."),
    field(
      "Tags",
      textarea("tags", tagLines(tags), { rows: 3, placeholder: "region: eu" }),
      "One on each line, as name: value.",
    ),
  );

/** @param {string} typed */
export function ttlOf(typed) {
  const seconds = typed.trim() ? parseDuration(typed) : undefined;
  if (seconds === 0) throw new Error("An entry lasts at least a second. For one that does not expire, write never.");
  return seconds;
}

/** Text that a line would not give back as it is goes in double quotes. @param {Record<string, string>} tags */
function tagLines(tags) {
  const written = (/** @type {string} */ text) => (/^$|^[\s"]|\s$|[\r\n]/.test(text) ? JSON.stringify(text) : text);
  return Object.entries(tags)
    .map(([name, value]) => `${written(name)}: ${written(value)}`)
    .join("\n");
}

/** @param {string} typed */
export function tagsOf(typed) {
  const read = (/** @type {string} */ text) => (text.startsWith('"') ? JSON.parse(compact(text)) : text);
  /** @type {Map<string, string>} */
  const tags = new Map();
  for (const line of typed.split(/\r?\n/).filter((line) => line.trim())) {
    const colon = line.indexOf(":");
    if (colon < 1) throw new Error(`“${line}” is not a tag. Write it as name: value.`);
    const [name, value] = [line.slice(0, colon), line.slice(colon + 1)].map((text) => read(text.trim()));
    if (tags.has(name)) throw new Error(`The tag “${name}” is there twice.`);
    tags.set(name, value);
  }
  return Object.fromEntries(tags);
}
