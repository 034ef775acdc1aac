// All the keys under one prefix.

/** @import { Place } from "../../api/types.js" */

import { deletePrefix, listEntries } from "../../api/entries.js";
import { spelled } from "../../api/keys.js";
import { can } from "../../api/session.js";
import { SEPARATOR, segmentText } from "../../client/ids.js";
import { fill, h } from "../../lib/dom.js";
import { bytes, count, entryCount } from "../../lib/format.js";
import { currentRoute, link } from "../../lib/router.js";
import { ask } from "../../ui/dialog.js";
import { empty, loaded, toast } from "../../ui/states.js";
import { button, moment, muted, table, text } from "../../ui/widgets.js";
import { entryIcon } from "../entry/parts.js";

const SHOWN = 25;

/** @param {Place} place @param {string} prefix @param {() => void} gone @param {AbortSignal} signal */
export function folderPane(place, prefix, gone, signal) {
  const { values } = currentRoute();
  const name = prefix.split(SEPARATOR).map(segmentText).join(SEPARATOR);
  const head = h(
    "div",
    { class: "detail-head" },
    h("h2", {}, text(name)),
    h(
      "div",
      { class: "row" },
      h("a", { class: "button", href: link("browse", { ...values, prefix, id: null }) }, "Show only this"),
      can("state:delete") &&
        button("Delete all under it", "trash", () => askToDeleteAll(place, prefix, name, gone), "danger"),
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

/** @param {Place} place @param {string} prefix @param {string} name @param {() => void} gone */
async function askToDeleteAll(place, prefix, name, gone) {
  const counted = await deletePrefix(place, prefix, true);
  const amount = `${counted.done ? "" : "at least "}${entryCount(counted.deleted)}`;
  const progress = h("div", { class: "stack", role: "status" });
  ask({
    title: `Delete everything under ${name.slice(0, -SEPARATOR.length)}?`,
    content: [
      h(
        "p",
        {},
        "This deletes ",
        h("strong", {}, amount),
        ", files included, whatever the filters show. It cannot be undone.",
      ),
      progress,
    ],
    action: `Delete ${amount}`,
    dangerous: true,
    async run(_, closed) {
      let [deleted, done] = [0, false];
      while (!done && !closed.aborted) {
        const part = await deletePrefix(place, prefix, false);
        [deleted, done] = [deleted + part.deleted, part.done];
        fill(
          progress,
          h("progress", { value: deleted, max: counted.deleted || 1 }),
          `Deleted ${count(deleted)} so far…`,
        );
      }
      toast(`${done ? "Deleted" : "Stopped after deleting"} ${entryCount(deleted)}.`);
      gone();
    },
  });
}
