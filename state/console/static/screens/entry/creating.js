// A new value, or a file. Neither replaces an entry unless it is told to.

/** @import { SaveFields } from "../../client/types.js" */
/** @import { Entry, Place } from "../../api/types.js" */

import { saveValue, uploadFile } from "../../api/entries.js";
import { asSegment, spelled } from "../../api/keys.js";
import { can } from "../../api/session.js";
import { hasCode } from "../../client/errors.js";
import { h, update } from "../../lib/dom.js";
import { bytes } from "../../lib/format.js";
import { compact } from "../../lib/json.js";
import { ask } from "../../ui/dialog.js";
import { checkbox, field, input, textarea } from "../../ui/fields.js";
import { toast } from "../../ui/states.js";
import { button } from "../../ui/widgets.js";
import { tagsOf, ttlAndTagFields, ttlOf } from "./parts.js";

/** @typedef {(id: string) => void} Created */

/** @param {Place} place @param {() => string} folder Where the user is in the tree. @param {Created} created */
export const createButtons = (place, folder, created) =>
  can("state:write") && [
    button("Upload a file", "upload", () => askForFile(place, folder(), created)),
    button("New value", "plus", () => askForValue(place, folder(), created), "primary"),
  ];

/** @param {Place} place @param {string} folder @param {Created} created */
function askForValue(place, folder, created) {
  const key = input("id", folder, { required: true, placeholder: "order::7::lines" });
  const value = textarea("value", "", { rows: 6, required: true, placeholder: '{"status": "open"}' });
  ask({
    title: "New value",
    owner: place,
    content: [field("Key", key), field("Value", value, "JSON."), optionFields(place)],
    action: "Save",
    run: (typed, closed) => finish(saveValue(place, typed.id, compact(typed.value), optionsOf(typed), closed), created),
  });
  key.setSelectionRange(folder.length, folder.length);
}

/** @param {Place} place @param {string} folder @param {Created} created */
function askForFile(place, folder, created) {
  const picker = h("input", { type: "file", required: true });
  const key = input("id", folder, { required: true });
  const progress = h("div", { class: "stack" });
  let suggested = folder;
  picker.onchange = () => {
    if (key.value === suggested) key.value = suggested = folder + asSegment(picker.files?.[0]?.name ?? "");
  };
  ask({
    title: "Upload a file",
    owner: place,
    content: [field("File", picker), field("Key", key), optionFields(place), progress],
    action: "Upload",
    async run(typed, closed) {
      const [file] = picker.files ?? [];
      const report = (/** @type {number} */ sent) =>
        update(
          progress,
          h("progress", { value: sent, max: file.size || 1, "aria-label": "Uploaded" }),
          h("p", { class: "muted" }, `${bytes(sent)} of ${bytes(file.size)}`),
        );
      report(0);
      await finish(uploadFile(place, typed.id, file, optionsOf(typed), report, closed), created).finally(() =>
        update(progress),
      );
    },
  });
}

/** @param {Place} place */
const optionFields = (place) =>
  h(
    "div",
    { class: "stack" },
    ttlAndTagFields("The store's default", {}),
    h(
      "div",
      {},
      checkbox("sensitive", "Sensitive: readable only with sensitive:read"),
      place.task && checkbox("keep", "Keep it after the task's cleanup"),
      checkbox("replace", "Replace the entry if there is one"),
    ),
  );

/** An empty box leaves a flag out, so that an entry which is replaced keeps it. @param {Record<string, string>} typed @returns {SaveFields} */
const optionsOf = ({ ttl, tags, sensitive, keep, replace }) => ({
  ttl: ttlOf(ttl),
  tags: tagsOf(tags),
  sensitive: sensitive ? true : undefined,
  keepAfterTask: keep ? true : undefined,
  createOnly: !replace,
});

/** @param {Promise<Entry>} saving @param {Created} created */
async function finish(saving, created) {
  const entry = await saving.catch((error) => {
    if (!hasCode(error, "precondition_failed")) throw error;
    throw new Error("There is an entry under this key already. Choose another key, or tick “Replace”.");
  });
  toast(`Saved ${spelled(entry)}.`);
  created(entry.stateId);
}
