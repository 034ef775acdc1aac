// Edits a value under its etag. In a conflict both versions are shown, and nothing typed is lost.

/** @import { Loaded } from "../../api/entries.js" */

import { getEntry, replaceValue } from "../../api/entries.js";
import { placeOf, spelled } from "../../api/keys.js";
import { hasCode } from "../../client/errors.js";
import { fill, h } from "../../lib/dom.js";
import { compact, indented } from "../../lib/json.js";
import { ask } from "../../ui/dialog.js";
import { field, textarea } from "../../ui/fields.js";
import { notice, toast } from "../../ui/states.js";
import { moment, text } from "../../ui/widgets.js";
import { jsonView } from "./preview.js";

export const MOST_EDITED_BYTES = 2_000_000;

/** @param {Loaded} opened @param {() => void} changed */
export function openEditor(opened, changed) {
  let base = opened;
  const box = textarea("value", indented(opened.text ?? ""), { rows: 15, wrap: "off" });
  const [conflict, theirs] = [h("div"), h("div", { class: "field", hidden: true })];
  const mine = field("Value", box, "JSON. Numbers are saved digit for digit. Its expiry and tags stay.");

  const { yes } = ask({
    title: `Edit ${spelled(opened.entry)}`,
    content: [conflict, h("div", { class: "columns" }, mine, theirs)],
    action: "Save",
    wide: true,
    async run({ value }) {
      try {
        await replaceValue(base.entry, compact(value));
      } catch (error) {
        if (!hasCode(error, "precondition_failed", "not_found")) throw error;
        await showConflict();
        changed();
        return false;
      }
      toast("Saved.");
      changed();
    },
  });
  box.setSelectionRange(0, 0);

  async function showConflict() {
    const latest = await getEntry(placeOf(base.entry), base.entry.stateId).catch((error) => {
      throw hasCode(error, "not_found")
        ? new Error("Not saved: the entry is gone. Copy your text into a new value to keep it.")
        : error;
    });
    const { entry, text: json } = latest;
    if (json === undefined || entry.sensitive !== opened.entry.sensitive) {
      throw new Error(`Not saved: ${entry.modifiedBy} replaced it with another kind of entry. Close this to see it.`);
    }
    base = latest;
    const advice = ". Compare the two. Then save yours over it, or close this to keep theirs.";
    fill(
      conflict,
      notice(
        "amber",
        h("strong", {}, "Not saved: it changed while you were editing. "),
        text(entry.modifiedBy),
        " wrote it ",
        moment(entry.modified),
        advice,
      ),
    );
    fill(theirs, h("label", {}, "Stored now"), h("div", { class: "theirs", tabindex: 0 }, jsonView(json))).hidden =
      false;
    fill(yes, "Save mine over it");
    box.focus();
  }
}
