// An entry's content, always as text or as an inert image.

/** @import { Loaded } from "../../api/entries.js" */
/** @import { Entry } from "../../api/types.js" */

import { readStart } from "../../api/entries.js";
import { csvRows } from "../../lib/csv.js";
import { h } from "../../lib/dom.js";
import { bytes, count } from "../../lib/format.js";
import { formatted } from "../../lib/json.js";
import { empty, loaded } from "../../ui/states.js";
import { table } from "../../ui/widgets.js";

const TEXT_BYTES = 256_000;
const IMAGE_BYTES = 20_000_000;
const JSON_PIECES = 20_000;
const ROWS = 200;
const COLUMNS = 100;
const IMAGE = /^image\/(png|jpeg|gif|webp|avif|bmp|svg\+xml)$/;

/** @param {Loaded} current @param {AbortSignal} signal */
export function preview({ entry, text }, signal) {
  if (!entry.hasBlob) return jsonView(text ?? "");
  const type = entry.contentType.split(";")[0].trim().toLowerCase();
  if (entry.size === 0) return empty("file", "This file is empty", "Upload a file under the same key to replace it.");
  return loaded("a preview", signal, () =>
    IMAGE.test(type) ? imageView(entry, type, signal) : textView(entry, type, signal),
  );
}

/** @param {string} json */
export function jsonView(json) {
  const view = h("pre", { class: "text" });
  let [pieces, length] = [0, 0];
  for (const [kind, piece] of formatted(json)) {
    const shown = piece.slice(0, TEXT_BYTES - length);
    view.append(kind === "plain" ? shown : h("span", { class: `json-${kind}` }, shown));
    length += piece.length;
    if (++pieces > JSON_PIECES || length > TEXT_BYTES) return h("div", {}, view, partOnly("the beginning"));
  }
  return view;
}

/** @param {Entry} entry @param {string} type @param {AbortSignal} signal */
async function imageView(entry, type, signal) {
  if ((entry.size ?? 0) > IMAGE_BYTES) return noPreview(`Images are shown up to ${bytes(IMAGE_BYTES)}.`);
  const reader = new FileReader();
  // A data: URL, not a blob: one. Opened in a tab of its own, that would have this origin, and an SVG can hold scripts.
  reader.readAsDataURL(new Blob([await readStart(entry, IMAGE_BYTES, signal)], { type }));
  await new Promise((resolve) => reader.addEventListener("loadend", resolve));
  const image = h("img", { src: String(reader.result), alt: `Preview of ${entry.segments.at(-1)}` });
  return image.decode().then(
    () => image,
    () => noPreview(`Its bytes are not ${type}.`),
  );
}

/** @param {Entry} entry @param {string} type @param {AbortSignal} signal */
async function textView(entry, type, signal) {
  const content = await (await readStart(entry, TEXT_BYTES, signal)).text();
  const isCut = (entry.size ?? 0) > TEXT_BYTES;
  if (content.includes("\0") || type === "application/pdf") return noPreview("It is not text in UTF-8, or an image.");
  const name = entry.segments.at(-1) ?? "";
  if (/tab-separated/.test(type) || /\.tsv$/i.test(name)) return csvView(content, isCut, "\t");
  if (/csv/.test(type) || /\.csv$/i.test(name)) return csvView(content, isCut, ",;\t");
  if (/[/+]json$/.test(type) && isJson(content)) return jsonView(content);
  return [h("pre", { class: "text" }, content), isCut && partOnly(`the first ${bytes(TEXT_BYTES)}`)];
}

/** @param {string} content @param {boolean} isCut @param {string} separators */
function csvView(content, isCut, separators) {
  const [names = [], ...all] = csvRows(content, ROWS + 2, separators);
  const rows = all.slice(0, Math.min(ROWS, all.length - Number(isCut))); // a cut leaves half a row
  const width = Math.max(names.length, ...rows.map((row) => row.length));
  const columns = Array.from({ length: Math.min(width, COLUMNS) }, (_, index) => index);
  const isPart = isCut || all.length > ROWS || width > COLUMNS;
  return [
    table(
      rows,
      columns.map((index) => [names[index] ?? "", (row) => row[index]]),
    ),
    isPart && partOnly(`the first ${count(rows.length)} rows${width > COLUMNS ? ` and ${COLUMNS} columns` : ""}`),
  ];
}

/** @param {string} content */
function isJson(content) {
  try {
    JSON.parse(content);
    return true;
  } catch {
    return false;
  }
}

/** @param {string} part */
const partOnly = (part) => h("footer", {}, `This is ${part}. Download it for the rest.`);

/** @param {string} reason */
const noPreview = (reason) => empty("file", "No preview", `${reason} Download it to open it.`);
