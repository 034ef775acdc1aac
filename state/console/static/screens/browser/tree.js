// Keys by their segments, loaded a level and a page at a time. With a filter, the matches in one list.

/** @import { Entry, Place } from "../../api/types.js" */
/** @import { Values } from "../../lib/router.js" */

import { listChildren, listEntries } from "../../api/entries.js";
import { parentOf, spelled, storedKey } from "../../api/keys.js";
import { SEPARATOR, segmentText, storedId } from "../../client/ids.js";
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

/** @typedef {{ prefix: string, start?: string, end?: string, cursor?: string | null }} Range */
/** @typedef {{ list: HTMLElement, slot: HTMLElement, range: Range, last: string }} Gap Keys after `last` that are not loaded. */

/** @param {Place} place @param {Values} values @param {(id: string) => string} address @param {AbortSignal} signal */
export function keyTree(place, values, address, signal) {
  const [typed, tags, where] = [values.prefix ?? "", values.tags ?? "", values.where ?? ""];
  const start = typed.endsWith(SEPARATOR) ? storedKey(typed) : typed;
  const isFiltered = Boolean(tags || where || (start && !start.endsWith(SEPARATOR)));
  const root = h("ul", { class: "tree", role: "tree", "aria-label": "Keys" });
  /** By key, or by prefix for a folder. @type {Map<string, { item: HTMLElement, open?: () => void }>} */
  const nodes = new Map();
  let selected = "";

  /** @type {Set<Gap>} */
  const gaps = new Set();

  /** @param {Range} range */
  async function fetchPage(range) {
    if (!isFiltered) return listChildren(place, range, PAGE_KEYS, signal);
    const filter = { ...range, tag: tagFilter(tags), where: valueFilter(where) };
    return { ...(await listEntries(place, filter, PAGE_KEYS, signal)), prefixes: [] };
  }

  /** @param {HTMLElement} list @param {Range} range */
  const newGap = (list, range) => ({ list, range, last: "", slot: h("li", { role: "none" }) });

  /** @param {HTMLElement} list @param {string} prefix */
  function loadLevel(list, prefix) {
    const gap = newGap(list, { prefix });
    list.append(gap.slot);
    load(gap);
  }

  /** @param {Gap} gap */
  async function load(gap) {
    const { list, range, slot } = gap;
    const [hadFocus, lastRow] = [slot.contains(document.activeElement), slot.previousElementSibling];
    const again = () => load(gap);
    gaps.delete(gap);
    fill(slot, h("div", { role: "treeitem", class: "muted" }, "Loading…"));
    try {
      for (let [round, found] = [0, 0]; round === 0 || (range.cursor && found < PAGE_KEYS && round < ROUNDS); round++) {
        const page = await fetchPage(range);
        const rows = rowsOf(page);
        slot.before(...rows.map(({ row }) => row));
        [range.cursor, gap.last, found] = [page.cursor, rows.at(-1)?.key ?? gap.last, found + rows.length];
      }
    } catch (error) {
      if (!signal.aborted) fill(slot, failed("the keys", error, again));
      return;
    }
    const isEmpty = list.children.length === 1;
    const label = isEmpty ? "No match so far. Look further" : "Show more";
    if (range.cursor) {
      gaps.add(gap);
      fill(slot, h("button", { role: "treeitem", tabindex: -1, class: "link", onclick: again }, label));
    } else if (isEmpty)
      fill(slot, list === root ? nothing() : h("p", { class: "state muted" }, "Nothing is here now."));
    else slot.remove();
    if (hadFocus) keyboard.focusIn(lastRow?.nextElementSibling ?? lastRow ?? list);
    showSelection(range.prefix);
  }

  /** Loads a level from this key on, if the key lies in a gap. What is before it stays a gap. @param {string} key */
  function skipTo(key) {
    const gap = [...gaps].find(({ range: { prefix, start = "", end }, last }) => {
      const isOfLevel = isFiltered ? key.startsWith(storedId(prefix)) : parentOf(key) === prefix;
      return isOfLevel && start < key && last < key && !(end && end <= key);
    });
    if (!gap) return;
    const rest = newGap(gap.list, { prefix: gap.range.prefix, start: key, end: gap.range.end });
    gap.range.end = key;
    gap.slot.after(rest.slot);
    load(rest);
  }

  /** In key order, so that a later page only adds to the end. @param {{ items: Entry[], prefixes: string[] }} page */
  function rowsOf({ items, prefixes }) {
    const rows = [
      ...items.map((entry) => ({ key: entry.stateId, row: entryRow(entry) })),
      ...prefixes.map((prefix) => ({ key: prefix, row: folderRow(prefix) })),
    ];
    return rows.sort((a, b) => (a.key < b.key ? -1 : 1));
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
      if (!children.hasChildNodes()) loadLevel(children, prefix);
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
      for (let id = selected; id.length > level.length; id = isFiltered ? "" : parentOf(id)) {
        if (nodes.has(id)) nodes.get(id)?.open?.();
        else skipTo(id);
      }
    }
    const current = nodes.get(selected)?.item;
    if (current && current.ariaSelected !== "true") {
      current.ariaSelected = "true";
      current.scrollIntoView({ block: "nearest" });
    }
    if (!root.contains(document.activeElement)) keyboard.enterAt(current);
  }

  /**
   * Takes out a row and the folders that it leaves empty, and makes a neighbour the tree's stop for the Tab key.
   * @param {string} id
   * @returns {string} The nearest folder above that is left, or "" for the top.
   */
  function remove(id) {
    const row = nodes.get(id)?.item.parentElement;
    const [list, above] = [row?.parentElement, isFiltered ? "" : parentOf(id)];
    const neighbour = row?.nextElementSibling ?? row?.previousElementSibling;
    row?.remove();
    nodes.delete(id);
    selected = "";
    if (neighbour) keyboard.enterAt(neighbour.querySelector(/** @type {"a"} */ ("[tabindex]")));
    else if (list === root) root.append(h("li", { role: "none" }, nothing()));
    else if (list) return remove(above);
    return above;
  }

  const keyboard = moveByKeys(root);
  loadLevel(root, start);
  return {
    element: root,
    isFiltered,
    has: (/** @type {string} */ id) => nodes.has(id),
    remove,
    focus: keyboard.focus,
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
