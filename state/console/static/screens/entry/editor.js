// Edits a value under its etag. In a conflict the other writer's change is shown, and nothing typed is lost.

/** @import { Loaded } from "../../api/entries.js" */

import { getEntry, replaceValue } from "../../api/entries.js";
import { placeOf, spelled } from "../../api/keys.js";
import { hasCode } from "../../client/errors.js";
import { difference } from "../../lib/diff.js";
import { fill, h } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { compact, indented } from "../../lib/json.js";
import { ask } from "../../ui/dialog.js";
import { checkbox, field, textarea } from "../../ui/fields.js";
import { notice, toast } from "../../ui/states.js";
import { moment, muted, text } from "../../ui/widgets.js";

export const MOST_EDITED_BYTES = 2_000_000;
const CONTEXT_CHARACTERS = 40;

/** @param {Loaded} opened @param {() => void} changed */
export function openEditor(opened, changed) {
  let base = opened;
  const box = textarea("value", indented(opened.text ?? ""), { rows: 15, wrap: "off" });
  const [conflict, consent, theirs] = [h("div"), h("div"), h("div", { class: "field", hidden: true })];
  const mine = field("Value", box, "JSON. Numbers are saved digit for digit. Its expiry and tags stay.");

  const { yes } = ask({
    title: `Edit ${spelled(opened.entry)}`,
    owner: placeOf(opened.entry),
    content: [conflict, h("div", { class: "columns" }, mine, theirs), consent],
    action: "Save",
    wide: true,
    async run({ value }, closed) {
      try {
        await replaceValue(base.entry, compact(value), closed);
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
    const advice = ". Bring their change into your text and save it, or close this to keep theirs.";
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
    fill(theirs, changesView(indented(opened.text ?? ""), indented(json))).hidden = false;
    // Each conflict gets a new box to tick, so that no second click or key press can answer it unseen.
    fill(consent, checkbox("seen", "I have seen their change, and my text replaces it", { required: true }));
    fill(yes, "Save mine over it");
    box.focus();
  }
}

/** Shows every change whole, and of the rest only what is next to one. @param {string} before @param {string} after */
function changesView(before, after) {
  if (before === after) return muted("They left the value as it was, and changed at most its settings.");
  const runs = difference(before, after);
  const places = runs.filter(([kind], index) => kind !== "same" && (runs[index - 1]?.[0] ?? "same") === "same").length;
  const pieces = runs.map(([kind, piece], index) => {
    if (kind !== "same") return h(kind === "added" ? "ins" : "del", {}, piece);
    const head = index > 0 ? piece.slice(0, CONTEXT_CHARACTERS) : "";
    const tail = index < runs.length - 1 ? piece.slice(-CONTEXT_CHARACTERS) : "";
    return piece.length > head.length + tail.length ? [head, muted(" ⋯ "), tail] : piece;
  });
  return [
    h("label", {}, `What they changed, in ${counted(places, "place")}`),
    h("pre", { class: "text excerpt", tabindex: 0 }, pieces),
  ];
}
