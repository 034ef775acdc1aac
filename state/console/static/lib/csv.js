/**
 * The first rows of a CSV text (RFC 4180). The separator is whichever of `separators` its first line has most of.
 * @param {string} text
 * @param {number} most
 * @param {string} separators
 */
export function csvRows(text, most, separators) {
  const heading = text.replace(/"[^"]*"/g, "").split(/[\r\n]/, 1)[0];
  const [separator] = [...separators].sort((a, b) => heading.split(b).length - heading.split(a).length);
  const cell = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r\\n?|\\n|$)`, "gy");
  /** @type {string[][]} */
  const rows = [];
  /** @type {string[]} */
  let row = [];
  for (const [whole, quoted, bare, end] of text.matchAll(cell)) {
    if (rows.length === most || (whole === "" && row.length === 0)) break;
    row.push(bare ?? quoted.replaceAll('""', '"'));
    if (end !== separator) {
      rows.push(row);
      row = [];
    }
  }
  return rows;
}
