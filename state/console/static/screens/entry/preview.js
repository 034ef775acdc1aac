// An entry's content, always as text or as an inert image.

/** @import { Loaded } from "../../api/entries.js" */
/** @import { Entry } from "../../api/types.js" */
/** @import { Table } from "../../lib/csv.js" */

import { readStart } from "../../api/entries.js";
import { csvTable } from "../../lib/csv.js";
import { h } from "../../lib/dom.js";
import { bytes, counted } from "../../lib/format.js";
import { formatted } from "../../lib/json.js";
import { empty, loaded, notice } from "../../ui/states.js";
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
function jsonView(json) {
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
  const start = await (await readStart(entry, TEXT_BYTES, signal)).arrayBuffer();
  const isCut = (entry.size ?? 0) > TEXT_BYTES;
  // As a stream, so that half a character at the cut is no error.
  const decode = (/** @type {boolean} */ fatal) => new TextDecoder("utf-8", { fatal }).decode(start, { stream: isCut });
  const content = decode(false);
  if (content.includes("\0") || type === "application/pdf") return noPreview("It is not text in UTF-8, or an image.");
  const warning = !succeeds(() => decode(true)) && caveat("This file is not UTF-8, so some characters show as \ufffd.");

  const name = entry.segments.at(-1) ?? "";
  const isTsv = /tab-separated/.test(type) || /\.tsv$/i.test(name);
  const csv = (isTsv || /csv/.test(type) || /\.csv$/i.test(name)) && csvTable(content, isCut, isTsv ? "\t" : ",;\t|");
  if (csv && "rows" in csv) return [warning, ...csvView(csv, isCut)];
  if (/[/+]json$/.test(type) && succeeds(() => JSON.parse(content))) return [warning, jsonView(content)];
  return [
    warning,
    csv && caveat(`This is shown as text, because ${csv.doubt}.`),
    h("pre", { class: "text" }, content),
    isCut && partOnly(`the first ${bytes(TEXT_BYTES)}`),
  ];
}

/** @param {Table} csv @param {boolean} isCut */
function csvView({ titles, rows: [names, ...all] }, isCut) {
  const rows = all.slice(0, ROWS);
  const isWide = names.length > COLUMNS;
  const cells = table(
    rows,
    names.slice(0, COLUMNS).map((name, index) => [name, (row) => h("div", { class: "text" }, row[index])]),
  );
  cells.tabIndex = 0;
  const part = `the first ${counted(rows.length, "row")}${isWide ? ` and ${COLUMNS} columns` : ""}`;
  return [
    titles.length > 0 && h("p", { class: "text padded strong" }, titles.join("\n")),
    cells,
    (isCut || all.length > ROWS || isWide) && partOnly(part),
  ];
}

/** @param {() => unknown} attempt */
function succeeds(attempt) {
  try {
    attempt();
    return true;
  } catch {
    return false;
  }
}

/** @param {string} message */
const caveat = (message) => notice("amber", message);

/** @param {string} part */
const partOnly = (part) => h("footer", {}, `This is ${part}. Download it for the rest.`);

/** @param {string} reason */
const noPreview = (reason) => empty("file", "No preview", `${reason} Download it to open it.`);
