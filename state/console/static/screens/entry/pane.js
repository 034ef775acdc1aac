/** @import { Loaded } from "../../api/entries.js" */
/** @import { Entry, Place } from "../../api/types.js" */
/** @import { Content } from "../../lib/dom.js" */

import { downloadUrl, getEntry } from "../../api/entries.js";
import { placeOf, spelled } from "../../api/keys.js";
import { can } from "../../api/session.js";
import { hasCode } from "../../client/errors.js";
import { fill, h } from "../../lib/dom.js";
import { bytes } from "../../lib/format.js";
import { ownerLine } from "../../ui/owners.js";
import { empty, loaded } from "../../ui/states.js";
import { badge, button, facts, moment, muted, tagList, text } from "../../ui/widgets.js";
import { askForSettings, askToDelete } from "./actions.js";
import { MOST_EDITED_BYTES, openEditor } from "./editor.js";
import { preview } from "./preview.js";

/**
 * @param {Place} place
 * @param {string} id
 * @param {{ back: Content, gone: () => void, seen: (entry: Entry) => void }} browser
 * @param {AbortSignal} signal
 */
export function entryPane(place, id, { back, gone, seen }, signal) {
  const pane = h("div");
  let isRevealed = false;

  function refresh() {
    const hadFocus = pane.contains(document.activeElement);
    const region = loaded("the entry", signal, () => getEntry(place, id, signal).then(render, absent));
    region.tabIndex = -1;
    fill(pane, region);
    if (hadFocus || document.querySelector("dialog")) region.focus();
  }

  /** @param {unknown} error */
  function absent(error) {
    if (!hasCode(error, "not_found")) throw error;
    const advice = [
      "Nothing is stored under ",
      text(id),
      ". It may have expired, or been deleted. Choose another key.",
    ];
    return empty("search", "No such entry", advice, back);
  }

  /** @param {Loaded} current */
  function render(current) {
    const { entry } = current;
    seen(entry);
    const isHidden = entry.sensitive && !isRevealed;
    const reveal = () => {
      isRevealed = true;
      refresh();
    };
    const obstacle = whyUnreadable(entry);
    const isOpen = !obstacle && !isHidden;
    const isEditable = isOpen && !entry.hasBlob && (entry.size ?? 0) <= MOST_EDITED_BYTES;
    const actions = [
      can("state:write") && isEditable && button("Edit", "edit", () => openEditor(current, refresh)),
      can("state:write") && button("TTL and tags", "tag", () => askForSettings(entry, refresh)),
      !obstacle && button("Download", "download", () => download(current)),
      button("Refresh", "refresh", refresh),
      can("state:delete") && button("Delete", "trash", () => askToDelete(entry, gone, refresh), "danger"),
    ];
    const hidden = empty(
      "lock",
      "This content is sensitive",
      "It stays hidden until you ask.",
      button("Show it", "eye", reveal),
    );
    return [
      h(
        "div",
        { class: "detail-head" },
        back,
        h(
          "div",
          { class: "row" },
          h("h2", {}, text(spelled(entry))),
          entry.sensitive && badge("amber", "Sensitive"),
          entry.keepAfterTask && badge("green", "Kept after the task"),
        ),
        ownerLine(placeOf(entry)),
        h("div", { class: "row" }, actions),
      ),
      entryFacts(entry),
      h("div", { class: "content" }, obstacle ?? (isHidden ? hidden : preview(current, signal))),
    ];
  }

  refresh();
  return pane;
}

/** @param {Entry} entry */
const entryFacts = (entry) =>
  facts([
    ["Type", text(entry.hasBlob ? entry.contentType : "JSON value")],
    [
      "Size",
      entry.size === undefined ? muted("Hidden") : h("span", { title: `${entry.size} bytes` }, bytes(entry.size)),
    ],
    ["Expires", moment(entry.expiresAt) ?? (entry.taskId && !entry.keepAfterTask ? "With its task" : "Never")],
    ["Modified", [moment(entry.modified), h("p", { class: "muted small" }, "by ", text(entry.modifiedBy))]],
    ["Created", [moment(entry.created), h("p", { class: "muted small" }, "by ", text(entry.createdBy))]],
    ["Etag", h("code", {}, entry.etag), { class: "double" }],
    Object.keys(entry.tags).length > 0 && ["Tags", tagList(entry.tags), { class: "whole" }],
    !!entry.sha256 && ["SHA-256", h("code", {}, entry.sha256), { class: "whole" }],
  ]);

/** @param {Entry} entry */
function whyUnreadable(entry) {
  if (entry.redacted) {
    return empty("lock", "This content is sensitive", [
      "Reading it needs a token with ",
      h("code", {}, "sensitive:read"),
      ".",
    ]);
  }
  if (!entry.blobMissing && !entry.blobDamaged) return null;
  const title = entry.blobMissing ? "Its blob is missing from storage" : "Its blob is not what was written";
  return empty("warning", title, ["Save it again, or run ", h("code", {}, "taskstate check"), " to learn more."]);
}

/** @param {Loaded} current */
async function download({ entry, text: json }) {
  if (entry.hasBlob) return h("a", { href: await downloadUrl(entry), download: "" }).click();
  const href = URL.createObjectURL(new Blob([json ?? ""], { type: "application/json" }));
  h("a", { href, download: `${entry.segments.at(-1)}.json` }).click();
  URL.revokeObjectURL(href);
}
