// Changing an entry's settings, and deleting it. Both hold only if it is still what the screen shows.

/** @import { Entry } from "../../api/types.js" */

import { deleteEntry, getEntry, patchEntry } from "../../api/entries.js";
import { placeOf, spelled } from "../../api/keys.js";
import { hasCode } from "../../client/errors.js";
import { h } from "../../lib/dom.js";
import { bytes } from "../../lib/format.js";
import { ask } from "../../ui/dialog.js";
import { checkbox } from "../../ui/fields.js";
import { toast } from "../../ui/states.js";
import { tagsOf, ttlAndTagFields, ttlOf } from "./parts.js";

/** @param {Entry} entry @param {() => void} changed */
export function askForSettings(entry, changed) {
  const settingsOf = (/** @type {Entry} */ { created, ttl, tags, keepAfterTask }) =>
    JSON.stringify([created, ttl, tags, keepAfterTask]);
  ask({
    title: `TTL and tags of ${spelled(entry)}`,
    owner: placeOf(entry),
    content: [
      ttlAndTagFields("As it is", entry.tags),
      entry.taskId && checkbox("keep", "Keep it after the task's cleanup", { checked: entry.keepAfterTask }),
    ],
    action: "Save",
    async run({ ttl, tags, keep }, closed) {
      const settings = { ttl: ttlOf(ttl), tags: tagsOf(tags), keepAfterTask: entry.taskId ? !!keep : undefined };
      // A worker may rewrite the value every second. That is no conflict with a change of its settings.
      const { entry: latest } = await getEntry(placeOf(entry), entry.stateId, closed);
      await patchEntry(settingsOf(latest) === settingsOf(entry) ? latest : entry, settings, closed).catch(
        explainConflict(changed),
      );
      toast("Saved.");
      changed();
    },
  });
}

/** @param {Entry} entry @param {() => void} gone @param {() => void} changed */
export function askToDelete(entry, gone, changed) {
  const amount = `1 ${entry.hasBlob ? "file" : "value"}${entry.size === undefined ? "" : ` of ${bytes(entry.size)}`}`;
  ask({
    title: `Delete ${spelled(entry)}?`,
    owner: placeOf(entry),
    content: h("p", {}, "This deletes ", h("strong", {}, amount), ", and no key under it. It cannot be undone."),
    action: "Delete it",
    dangerous: true,
    async run(_, closed) {
      await deleteEntry(entry, closed).catch(explainConflict(changed));
      toast(`Deleted ${spelled(entry)}.`);
      gone();
    },
  });
}

/** @param {() => void} changed @returns {(error: unknown) => never} */
export const explainConflict = (changed) => (error) => {
  if (!hasCode(error, "precondition_failed")) throw error;
  changed();
  throw new Error(
    "Nothing was done, because the entry changed after you opened it. Close this to see it as it is now.",
  );
};
