/** @import { Content } from "../../lib/dom.js" */
/** @import { Tone } from "../../ui/widgets.js" */
/** @import { Share, When } from "./totals.js" */

import { can, session } from "../../api/session.js";
import { ALL_TENANTS, NO_TENANT } from "../../api/tenants.js";
import { usagePage } from "../../api/usage.js";
import { h } from "../../lib/dom.js";
import { bytes, count, entryCount } from "../../lib/format.js";
import { link } from "../../lib/router.js";
import { taskIdName, tenantName } from "../../ui/owners.js";
import { empty } from "../../ui/states.js";
import { anchor, card, muted, text } from "../../ui/widgets.js";
import { browserAddress, taskAddress } from "../addresses.js";
import { scanned } from "./scan.js";
import { Totals } from "./totals.js";

const SHOWN = 5;

/** @type {[When, string, Tone][]} */
const COLUMNS = [
  ["now", "Being freed", "green"],
  [3600, "Within an hour", "accent"],
  [86400, "Within a day", "accent"],
  [7 * 86400, "Within a week", "accent"],
  [30 * 86400, "Within 30 days", "accent"],
  ["later", "After 30 days", "accent"],
  ["withTask", "After their task", "neutral"],
  ["never", "Never", "amber"],
];

/** @param {string} tenant @param {AbortSignal} signal */
export function storageSummary(tenant, signal) {
  const totals = new Totals();
  /** By store, where its count goes on. @type {Map<string, string | null>} */
  const cursors = new Map(session.stores.map((store) => [store, null]));

  /** @param {[store: string, cursor: string | null]} position */
  async function countStore([store, at]) {
    const { items, cursor } = await usagePage(store, tenant, at, signal);
    for (const usage of items) totals.count(store, usage);
    if (cursor) cursors.set(store, cursor);
    else cursors.delete(store);
  }

  // The stores are counted side by side, so that a large one, or one that fails, does not hide the others.
  async function countPage() {
    const outcomes = await Promise.allSettled([...cursors].map(countStore));
    const failures = outcomes.filter((outcome) => outcome.status === "rejected");
    if (failures.length > 0 && failures.length === outcomes.length) throw failures[0].reason;
    return cursors.size > 0;
  }

  return scanned("the stored entries", signal, countPage, (isWhole) => {
    if (totals.all.entries > 0 || totals.all.bytes > 0) return [chart(totals), rankings(totals, tenant)];
    const advice = "Sizes appear here once something is saved.";
    const browse = anchor(browserAddress({ tenant }), "Open the browser");
    return isWhole && h("div", { class: "card" }, empty("store", "Nothing is stored", advice, browse));
  });
}

/** @param {Totals} totals */
function chart(totals) {
  const largest = Math.max(1, ...COLUMNS.map(([when]) => totals.freedBy(when).bytes));
  const columns = COLUMNS.map(([when, label, tone]) => {
    const amount = totals.freedBy(when);
    return h(
      "li",
      { class: `tone-${tone}`, style: `--share: ${amount.bytes / largest}` },
      h("span", { class: "strong" }, label),
      h("div", { class: "column" }, amount.bytes > 0 && [bytes(amount.bytes), h("div", { class: "bar" })]),
      muted(amount.entries > 0 ? entryCount(amount.entries) : "—"),
    );
  });
  const caveat = can("sensitive:read") ? "" : ", less the sizes of sensitive ones";
  const uploads = totals.uploading.bytes > 0 ? ` · ${bytes(totals.uploading.bytes)} being uploaded` : "";
  const note = `${bytes(totals.all.bytes)} in ${entryCount(totals.all.entries)}${caveat}${uploads}`;
  return card(
    "What will be freed, and when",
    note,
    h("ul", { class: "chart" }, columns),
    h("footer", {}, "A bar for “within” includes the bars before it."),
  );
}

/** @param {Totals} totals @param {string} tenant */
const rankings = (totals, tenant) =>
  h(
    "div",
    { class: "columns" },
    ranking("By store", totals.ranked("store"), ({ store }) => [store, browserAddress({ store, tenant })]),
    ranking("By tenant", totals.ranked("tenant"), (share) => [
      tenantName(share.tenant),
      tenant === ALL_TENANTS && share.tenant !== NO_TENANT
        ? link("", { tenant: share.tenant })
        : browserAddress({ ...share, task: null }),
    ]),
    ranking("By task", totals.ranked("task"), (share) => [
      [text(taskIdName(share.task ?? "")), tenant === ALL_TENANTS && muted(" · ", tenantName(share.tenant))],
      can("tasks:read") ? taskAddress(share.tenant, share.task ?? "") : browserAddress(share),
    ]),
  );

/** @param {string} title @param {Share[]} shares @param {(share: Share) => [label: Content, address: string]} describe */
function ranking(title, shares, describe) {
  const rows = shares.slice(0, SHOWN).map((share) => {
    const [label, href] = describe(share);
    const bar = h("progress", { value: share.bytes, max: shares[0].bytes || 1, "aria-hidden": "true" });
    const size = h("span", { class: "number strong" }, bytes(share.bytes));
    return h("li", {}, h("a", { href }, h("span", {}, label), size, bar));
  });
  const note = shares.length > SHOWN && `The ${SHOWN} largest, of ${count(shares.length)}`;
  return card(
    title,
    note,
    h("ul", { class: "ranking padded" }, rows.length > 0 ? rows : h("li", { class: "muted" }, "None holds anything.")),
  );
}
