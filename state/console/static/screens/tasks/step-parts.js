// What the timeline shows of a step's result and of an attempt's error, and forgetting a step.

/** @import { Step } from "../../api/steps.js" */
/** @import { Entry, Place } from "../../api/types.js" */

import { deleteEntry } from "../../api/entries.js";
import { placeOf } from "../../api/keys.js";
import { findTraceback } from "../../api/steps.js";
import { h } from "../../lib/dom.js";
import { bytes } from "../../lib/format.js";
import { reload } from "../../lib/router.js";
import { ask } from "../../ui/dialog.js";
import { toast } from "../../ui/states.js";
import { entryAddress } from "../addresses.js";
import { explainConflict } from "../entry/actions.js";
import { entryIcon } from "../entry/parts.js";

const SHOWN_CHARACTERS = 80;

/** The start of a result, as a link to all of it. @param {Entry} entry @param {string | undefined} json */
export function stepResult(entry, json) {
  const href = entryAddress(entry);
  if (json === undefined) {
    const kind = entry.hasBlob ? entry.contentType : "JSON";
    const label = entry.sensitive ? "Sensitive" : `${bytes(entry.size ?? 0)} of ${kind}`;
    return h("a", { href, class: "named" }, entryIcon(entry), label);
  }
  const start = json.length > SHOWN_CHARACTERS ? `${json.slice(0, SHOWN_CHARACTERS).toWellFormed()}…` : json;
  return h("a", { href }, h("code", { class: "text" }, start));
}

/** @param {Step} step */
export function askToForget({ name, entry }) {
  ask({
    title: `Forget the step ${name}?`,
    owner: placeOf(entry),
    content: h("p", {}, "Its result is deleted, so the next attempt runs it again. This starts no worker."),
    action: "Forget the step",
    dangerous: true,
    async run(_, closed) {
      await deleteEntry(entry, closed).catch(explainConflict(reload));
      toast(`Forgot the step ${name}.`);
      reload();
    },
  });
}

/** @param {Place[]} places @param {number} number */
export async function showTraceback(places, number) {
  const traceback = await findTraceback(places, number);
  ask({
    title: `Why attempt ${number} failed`,
    owner: { ...places[0], store: undefined },
    content: traceback
      ? h("pre", { class: "text excerpt", tabindex: 0 }, traceback)
      : h("p", {}, "Its worker kept no traceback, or that has been cleaned up."),
    wide: !!traceback,
  });
}
