// Reads the start of a CSV file. Nothing in such a file says what separates its cells, so each separator is tried, and
// a table comes back only if exactly one of them makes one.

const MOST_TITLES = 10;
/** A comma that is neither punctuation nor part of a number. */
const SEPARATING_COMMA = /(?<!\d),(?! )|,(?![\d ])/;
const NUMBER_WITH_COMMAS = /^\D*(\d[\d. ']*,\d+|\d{1,3}(,\d{2,3})+(\.\d+)?)\D*$/;

/** @typedef {{ separator: string, titles: string[], rows: string[][] }} Table `titles` are the lines above the rows. */

/**
 * @param {string} text
 * @param {boolean} isCut Whether the file goes on, so that the text's last row may be half of one.
 * @param {string} separators
 * @returns {Table | { doubt: string }}
 */
export function csvTable(text, isCut, separators) {
  const [hint, declared] = /^"?sep=([,;|\t])"?[\r\n]+/i.exec(text) ?? [""];
  const candidates = [...(declared ?? separators)];
  const tables = candidates.flatMap((separator) => tableOf(text.slice(hint.length), isCut, separator) ?? []);
  const fewestTitles = Math.min(...tables.map(({ titles }) => titles.length));
  const best = tables.filter(({ titles }) => titles.length === fewestTitles);
  const certain = best.filter(
    (table) => candidates.length === 1 || !(commasMayBeText(table, separators) || titleMayBeHeading(table, separators)),
  );
  if (certain.length === 1) return certain[0];
  if (best.length === 1 && best[0].separator === ",") {
    return { doubt: "its commas could separate columns, or be part of its numbers and text" };
  }
  if (best.length > 0) return { doubt: "more than one character could be what separates its columns" };
  return { doubt: "no separator gives all its rows the same two or more columns" };
}

/** @param {string} text @param {boolean} isCut @param {string} separator @returns {Table | null} */
function tableOf(text, isCut, separator) {
  const all = records(text, isCut, separator)?.filter((row) => row.length > 1 || row[0].trim()) ?? [];
  // A spreadsheet fills a title's line up with empty cells.
  const isTitle = (/** @type {string[]} */ row) => row.length !== 2 && row.slice(1).every((cell) => !cell);
  const start = all.findIndex((row) => !isTitle(row));
  const rows = all.slice(start);
  if (start < 0 || start > MOST_TITLES || (start > 0 && rows.length < 2)) return null;
  if (rows.some((row) => row.length !== rows[0].length)) return null;
  return { separator, titles: all.slice(0, start).flatMap(([title]) => title || []), rows };
}

/**
 * The whole records of a text (RFC 4180), or null if a quoted cell does not end where a cell can.
 * @param {string} text
 * @param {boolean} isCut
 * @param {string} separator
 */
function records(text, isCut, separator) {
  const inQuotes = '[^"]*(?:""[^"]*)*';
  const cell = new RegExp(
    `(?: *"(${inQuotes})" *|(?! *")([^${separator}\\r\\n]*))([${separator}]|\\r\\n?|\\n|$)`,
    "gy",
  );
  /** @type {string[][]} */
  const rows = [[]];
  let length = 0;
  for (const [whole, quoted, bare, end] of text.matchAll(cell)) {
    length += whole.length;
    rows.at(-1)?.push(bare ?? quoted.replaceAll('""', '"'));
    if (!end) break;
    if (end !== separator) rows.push([]);
  }
  const endsInQuotes = isCut && new RegExp(`^ *"${inQuotes}$`).test(text.slice(length));
  if (length < text.length && !endsInQuotes) return null;
  return isCut ? rows.slice(0, -1) : rows;
}

/**
 * Whether a table that was split at commas could as well be rows such as `Käse;12,50` or `12,50`.
 * @param {Table} table
 * @param {string} separators
 */
function commasMayBeText({ separator, titles, rows }, separators) {
  const lines = rows.map((row) => row.join(","));
  if (separator !== "," || lines.some((line) => SEPARATING_COMMA.test(line))) return false;
  const hasOther = [...separators].some((other) => other !== "," && separatesMost(other, lines));
  return titles.length > 0 || hasOther || lines.slice(1).every((line) => NUMBER_WITH_COMMAS.test(line));
}

/**
 * Whether the line above a table could as well be the heading of uneven rows that have another separator.
 * @param {Table} table
 * @param {string} separators
 */
function titleMayBeHeading({ separator, titles, rows }, separators) {
  const lines = rows.map((row) => row.join(separator));
  const others = [...separators].filter((other) => other !== separator && titles.at(-1)?.includes(other));
  return others.some((other) => separatesMost(other, lines));
}

/** @param {string} separator @param {string[]} lines */
const separatesMost = (separator, lines) =>
  2 * lines.filter((line) => (separator === "," ? SEPARATING_COMMA.test(line) : line.includes(separator))).length >=
  lines.length;
