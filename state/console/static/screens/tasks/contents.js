// A task's locks and entries, in every store. Its steps and errors are in the timeline.

/** @import { Entry, Place, Schemas } from "../../api/types.js" */

import { listEntries } from "../../api/entries.js";
import { spelled } from "../../api/keys.js";
import { boundTask, can } from "../../api/session.js";
import { AFTER_STEPS, isError, isStep } from "../../api/steps.js";
import { listLocks } from "../../api/tasks.js";
import { h } from "../../lib/dom.js";
import { bytes, count } from "../../lib/format.js";
import { icon } from "../../ui/icons.js";
import { empty, live, messageOf, notice } from "../../ui/states.js";
import { anchor, badge, button, card, moment, muted, table, text } from "../../ui/widgets.js";
import { browserAddress, entryAddress } from "../addresses.js";
import { entryIcon } from "../entry/parts.js";
import { askToBreak } from "./actions.js";

const SHOWN = 50;
/** Less often than the status, since it takes two queries in every store. */
const REFRESH_MS = 6000;

/** @param {Place[]} places @param {AbortSignal} signal */
export const taskContents = (places, signal) => live("its entries", signal, () => render(places, signal), REFRESH_MS);

/** @param {Place[]} places @param {AbortSignal} signal */
async function render(places, signal) {
  const cards = (await Promise.all(places.map((place) => storeCards(place, signal)))).flat().filter((shown) => !!shown);
  const advice = "What its workers save besides steps appears here, until the cleanup takes it.";
  return cards.length > 0 ? cards : card("Entries", null, empty("store", "No entries", advice));
}

/** A store that fails says so, and hides no other. @param {Place} place @param {AbortSignal} signal */
async function storeCards(place, signal) {
  try {
    const [entries, locks] = await Promise.all([otherEntries(place, signal), listLocks(place, SHOWN, signal)]);
    return [
      locks.items.length > 0 && lockCard(place, locks.items, !!locks.cursor),
      (entries.items.length > 0 || !!entries.cursor) && entryCard(place, entries.items, !!entries.cursor),
    ];
  } catch (error) {
    return [notice("amber", `${place.store} could not be read. `, text(messageOf(error)), " Trying again…")];
  }
}

/** @param {Place} place @param {AbortSignal} signal */
async function otherEntries(place, signal) {
  let { items, cursor } = await listEntries(place, {}, SHOWN, signal);
  if (cursor && items.slice(-1).some(isStep)) {
    const rest = await listEntries(place, { start: AFTER_STEPS }, SHOWN, signal);
    [items, cursor] = [[...items, ...rest.items], rest.cursor];
  }
  return { items: items.filter((entry) => !isStep(entry) && !isError(entry)), cursor };
}

/** @param {Place} place @param {Schemas["Lock"][]} locks @param {boolean} hasMore */
const lockCard = (place, locks, hasMore) =>
  card(
    `Locks in ${place.store}`,
    hasMore && `The first ${count(locks.length)}`,
    table(
      locks,
      [
        ["Name", (lock) => h("span", { class: "named strong" }, icon("lock"), text(lock.name))],
        ["Held by", (lock) => lock.worker && text(lock.worker)],
        ["Acquired", (lock) => moment(lock.acquired), "secondary"],
        ["Lease ends", (lock) => moment(lock.expiresAt), "secondary"],
        ["Fence", (lock) => muted(String(lock.fence)), "optional"],
        can("tasks:write") &&
          !boundTask() && ["", (lock) => button("Break", null, () => askToBreak(place, lock), "danger"), "number"],
      ],
      (lock) => lock.name,
    ),
  );

/** @param {Place} place @param {Entry[]} entries @param {boolean} hasMore */
const entryCard = (place, entries, hasMore) =>
  card(
    `Entries in ${place.store}`,
    [hasMore && `The first ${count(entries.length)} ·`, anchor(browserAddress(place), "Open in the browser")],
    table(
      entries,
      [
        [
          "Id",
          (entry) =>
            h("a", { class: "named strong", href: entryAddress(entry) }, entryIcon(entry), text(spelled(entry))),
        ],
        ["At cleanup", (entry) => (entry.keepAfterTask ? badge("green", "Will be kept") : muted("Will be deleted"))],
        ["Modified", (entry) => moment(entry.modified), "secondary"],
        ["Expires", (entry) => moment(entry.expiresAt) ?? muted("—"), "secondary"],
        ["Size", (entry) => (entry.size === undefined ? muted("Hidden") : bytes(entry.size)), "number"],
      ],
      (entry) => entry.stateId,
    ),
  );
