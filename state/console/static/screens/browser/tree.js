// Keys by their segments, loaded a level and a page at a time. With a filter, the matches in one list.

/** @import { Entry, Place } from "../../api/types.js" */
/** @import { Values } from "../../lib/router.js" */

import { listChildren, listEntries } from "../../api/entries.js";
import { parentOf, spelled } from "../../api/keys.js";
import { SEPARATOR, segmentText } from "../../client/ids.js";
import { fill, h, update } from "../../lib/dom.js";
import { bytes } from "../../lib/format.js";
import { link } from "../../lib/router.js";
import { icon } from "../../ui/icons.js";
import { empty, failed } from "../../ui/states.js";
import { anchor, badge, text } from "../../ui/widgets.js";
import { entryIcon } from "../entry/parts.js";
import { tagFilter, valueFilter } from "./conditions.js";
import { moveByKeys } from "./tree-keys.js";

const PAGE_KEYS = 100;
/** How often a filter with too few matches looks further by itself. */
const ROUNDS = 5;

/** @param {Place} place @param {Values} values @param {(id: string) => string} address @param {AbortSignal} signal */
export function keyTree(place, values, address, signal) {
  const [start, tags, where] = [values.prefix ?? "", values.tags ?? "", values.where ?? ""];
  const isFiltered = Boolean(tags || where || (start && !start.endsWith(SEPARATOR)));
  const root = h("ul", { class: "tree", role: "tree", "aria-label": "Keys" });
  /** By key, or by prefix for a folder. @type {Map<string, { item: HTMLElement, open?: () => void }>} */
  const nodes = new Map();
  let selected = "";

  /** @param {string} prefix @param {string | null} cursor */
  async function fetchPage(prefix, cursor) {
    if (!isFiltered) return listChildren(place, { prefix, cursor }, PAGE_KEYS, signal);
    const filter = { prefix, cursor, tag: tagFilter(tags), where: valueFilter(where) };
    return { ...(await listEntries(place, filter, PAGE_KEYS, signal)), prefixes: [] };
  }

  /** @param {HTMLElement} list @param {string} prefix @param {string | null} cursor @param {HTMLElement} [slot] */
  async function load(list, prefix, cursor, slot = list.appendChild(h("li", { role: "none" }))) {
    const [hadFocus, lastRow] = [slot.contains(document.activeElement), slot.previousElementSibling];
    const again = () => load(list, prefix, cursor, slot);
    fill(slot, h("div", { role: "treeitem", class: "muted" }, "Loading…"));
    try {
      for (let [round, found] = [0, 0]; round === 0 || (cursor && found < PAGE_KEYS && round < ROUNDS); round++) {
        const page = await fetchPage(prefix, cursor);
        slot.before(...rowsOf(page));
        [cursor, found] = [page.cursor, found + page.items.length + page.prefixes.length];
      }
    } catch (error) {
      if (!signal.aborted) fill(slot, failed("the keys", error, again));
      return;
    }
    const isEmpty = list.children.length === 1;
    const label = isEmpty ? "No match so far. Look further" : "Show more";
    if (cursor) fill(slot, h("button", { role: "treeitem", tabindex: -1, class: "link", onclick: again }, label));
    else if (isEmpty) fill(slot, list === root ? nothing() : h("p", { class: "state muted" }, "Nothing is here now."));
    else slot.remove();
    if (hadFocus) keyboard.focusIn(lastRow?.nextElementSibling ?? lastRow ?? list);
    showSelection(prefix);
  }

  /** In key order, so that a later page only adds to the end. @param {{ items: Entry[], prefixes: string[] }} page */
  function rowsOf({ items, prefixes }) {
    const rows = [
      ...items.map((entry) => ({ key: entry.stateId, row: entryRow(entry) })),
      ...prefixes.map((prefix) => ({ key: prefix, row: folderRow(prefix) })),
    ];
    return rows.sort((a, b) => (a.key < b.key ? -1 : 1)).map(({ row }) => row);
  }

  /** @param {Entry} entry */
  function entryRow(entry) {
    const item = h("a", { role: "treeitem", tabindex: -1, href: address(entry.stateId) }, entryLabel(entry));
    nodes.set(entry.stateId, { item });
    return h("li", { role: "none" }, item);
  }

  /** @param {Entry} entry */
  const entryLabel = (entry) => [
    entryIcon(entry),
    text(isFiltered ? spelled(entry) : (entry.segments.at(-1) ?? "")),
    entry.keepAfterTask && badge("green", "Kept"),
    entry.size !== undefined && h("span", { class: "number" }, bytes(entry.size)),
  ];

  /** @param {string} prefix */
  function folderRow(prefix) {
    const label = segmentText(prefix.slice(parentOf(prefix).length, -SEPARATOR.length));
    const attributes = { role: "treeitem", tabindex: -1, href: address(prefix), "aria-expanded": "false" };
    const item = h("a", attributes, icon("next"), icon("folder"), text(label));
    const children = h("ul", { role: "group" });
    const open = () => {
      item.ariaExpanded = "true";
      if (!children.hasChildNodes()) load(children, prefix, null);
    };
    item.onclick = (event) => {
      // A second click, or one on the arrow, only folds or unfolds.
      const onArrow = event.target instanceof Element && event.target.closest(".icon-next");
      if (prefix !== selected && !onArrow) return;
      event.preventDefault();
      item.dispatchEvent(new Event("toggle"));
    };
    item.ontoggle = () => {
      if (item.ariaExpanded === "true") item.ariaExpanded = "false";
      else open();
    };
    nodes.set(prefix, { item, open });
    return h("li", { role: "none" }, item, children);
  }

  function nothing() {
    if (!start && !isFiltered)
      return empty("store", "No keys here", "Save something, or choose another store, tenant or task above.");
    const cleared = link("browse", { ...values, prefix: null, tags: null, where: null });
    return empty("search", "No key matches", anchor(cleared, "Clear the filters"));
  }

  /** Unfolds the way to the selection from a level on, as far as it has loaded. @param {string} level */
  function showSelection(level) {
    if (level === start || selected.startsWith(level)) {
      for (let id = selected; id.length > level.length; id = parentOf(id)) nodes.get(id)?.open?.();
    }
    const current = nodes.get(selected)?.item;
    if (current && current.ariaSelected !== "true") {
      current.ariaSelected = "true";
      current.scrollIntoView({ block: "nearest" });
    }
    if (!root.contains(document.activeElement)) keyboard.enterAt(current);
  }

  const keyboard = moveByKeys(root);
  load(root, start, null);
  return {
    element: root,
    isFiltered,
    /** @param {Entry} entry */
    refresh(entry) {
      const item = nodes.get(entry.stateId)?.item;
      if (item) update(item, entryLabel(entry));
    },
    /** @param {string} id */
    select(id) {
      nodes.get(selected)?.item.removeAttribute("aria-selected");
      selected = id;
      showSelection("");
    },
  };
}
