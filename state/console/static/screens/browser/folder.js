// All the keys under one prefix.

/** @import { Place } from "../../api/types.js" */

import { listEntries } from "../../api/entries.js";
import { spelled } from "../../api/keys.js";
import { can } from "../../api/session.js";
import { SEPARATOR, segmentText } from "../../client/ids.js";
import { h } from "../../lib/dom.js";
import { bytes, count, entryCount } from "../../lib/format.js";
import { currentRoute, link } from "../../lib/router.js";
import { ownerLine } from "../../ui/owners.js";
import { empty, loaded } from "../../ui/states.js";
import { button, moment, muted, table, text } from "../../ui/widgets.js";
import { entryIcon } from "../entry/parts.js";
import { askToDeleteAll } from "./deleting.js";

const SHOWN = 25;

/** @param {Place} place @param {string} prefix @param {(isEmpty: boolean) => void} deleted @param {AbortSignal} signal */
export function folderPane(place, prefix, deleted, signal) {
  const { values } = currentRoute();
  const name = prefix.split(SEPARATOR).map(segmentText).join(SEPARATOR);
  const head = h(
    "div",
    { class: "detail-head" },
    h("h2", {}, text(name)),
    ownerLine(place),
    h(
      "div",
      { class: "row" },
      h("a", { class: "button", href: link("browse", { ...values, prefix, id: null }) }, "Show only this"),
      can("state:delete") &&
        button("Delete all under it", "trash", () => askToDeleteAll(place, prefix, name, deleted), "danger"),
    ),
  );
  const sample = loaded("its entries", signal, async () => {
    const { items, cursor } = await listEntries(place, { prefix }, SHOWN, signal);
    if (items.length === 0)
      return empty("store", "Nothing is under it now", "Its entries were deleted, or have expired.");
    return [
      table(items, [
        [
          "Key",
          (entry) =>
            h(
              "a",
              { class: "named", href: link("browse", { ...values, id: entry.stateId }) },
              entryIcon(entry),
              text(spelled(entry)),
            ),
        ],
        ["Modified", (entry) => moment(entry.modified), "optional"],
        [
          "Expires",
          (entry) => moment(entry.expiresAt) ?? muted(entry.taskId && !entry.keepAfterTask ? "With its task" : "Never"),
          "optional",
        ],
        ["Size", (entry) => (entry.size === undefined ? muted("Hidden") : bytes(entry.size)), "number"],
      ]),
      h(
        "footer",
        {},
        cursor ? `The first ${count(items.length)} entries. The tree has the rest.` : entryCount(items.length),
      ),
    ];
  });
  sample.className = "secondary";
  return [head, sample];
}
