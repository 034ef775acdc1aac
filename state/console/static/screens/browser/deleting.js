// Deletes what is under a prefix. It lists the entries first, and deletes only those, each under its etag.

/** @import { Place, Schemas } from "../../api/types.js" */

import { deleteEntries, listEntries } from "../../api/entries.js";
import { SEPARATOR } from "../../client/ids.js";
import { fill, h } from "../../lib/dom.js";
import { count, entryCount } from "../../lib/format.js";
import { ask } from "../../ui/dialog.js";
import { loaded, toast } from "../../ui/states.js";

const MOST_ENTRIES = 100_000;
const PAGE_ENTRIES = 1000;

/** @param {Place} place @param {string} prefix @param {string} name @param {(isEmpty: boolean) => void} deleted */
export function askToDeleteAll(place, prefix, name, deleted) {
  /** @type {Schemas["DeleteItem"][]} */
  let items = [];
  let total = 0;
  const [summary, progress] = [h("div"), h("div", { class: "stack", role: "status" })];

  const { yes, closed } = ask({
    title: `Delete everything under ${name.slice(0, -SEPARATOR.length)}?`,
    owner: place,
    content: [summary, progress],
    action: "Delete",
    dangerous: true,
    async run() {
      for await (const part of deleteEntries(place, items, closed)) {
        total += part;
        fill(progress, h("progress", { value: total, max: items.length }), `Deleted ${count(total)} so far…`);
      }
      const rest = await listEntries(place, { prefix }, 1, closed);
      const isEmpty = rest.items.length === 0 && !rest.cursor;
      const spared = isEmpty ? "" : " Others are still there, which the count did not cover.";
      toast(`Deleted ${entryCount(total)}.${spared}`, isEmpty ? "green" : "amber");
      total = 0;
      deleted(isEmpty);
    },
  });
  yes.disabled = true;
  // A run that was stopped or has failed leaves the screen out of date too.
  closed.addEventListener("abort", () => total > 0 && deleted(false));

  async function countEntries() {
    /** @type {string | null} */
    let cursor = null;
    items = [];
    do {
      const page = await listEntries(place, { prefix, cursor }, PAGE_ENTRIES, closed);
      items.push(...page.items.map(({ stateId, etag }) => ({ id: stateId, etag })));
      cursor = page.cursor;
      fill(progress, cursor && `Counted ${count(items.length)} so far…`);
    } while (cursor && items.length < MOST_ENTRIES);
    fill(progress);
    if (items.length === 0) return "Nothing is under it now.";
    const amount = `${cursor ? "the first " : ""}${entryCount(items.length)}`;
    fill(yes, `Delete ${amount}`).disabled = false;
    const rest = ", files included, whatever the filters show. What is written from now on stays. It cannot be undone.";
    return h("p", {}, "This deletes ", h("strong", {}, amount), rest);
  }
  fill(summary, loaded("the entries", closed, countEntries));
}
