// Adds up pages of usage.

/** @import { Amount, Usage } from "../../api/types.js" */

import { tenantOf } from "../../api/tenants.js";

/** @typedef {Amount & { store: string, tenant: string, task: string | null }} Share */
/** @typedef {number | "now" | "later" | "withTask" | "never"} When A number is "within so many seconds". */

/** @returns {Amount} */
const nothing = () => ({ entries: 0, bytes: 0 });

/** @param {Amount} total @param {Amount} part @param {number} [sign] */
function add(total, part, sign = 1) {
  total.entries += sign * part.entries;
  total.bytes += sign * part.bytes;
}

export class Totals {
  all = nothing();
  /** No entries yet, so no part of the other totals. */
  uploading = nothing();
  /** @type {Map<When, Amount>} */
  #bands = new Map();
  /** @type {Record<"store" | "tenant" | "task", Map<string, Share>>} */
  #shares = { store: new Map(), tenant: new Map(), task: new Map() };

  /** @param {string} store @param {Usage} usage */
  count(store, usage) {
    const [tenant, task] = [tenantOf(usage), usage.taskId];
    const whole = nothing();
    for (const part of [usage.expiring, usage.neverExpiring, usage.awaitingDeletion]) add(whole, part);
    add(this.all, whole);
    add(this.uploading, usage.uploading);
    if (!whole.entries && !whole.bytes && !usage.uploading.entries) return; // it has only rows of bookkeeping

    const owner = { store, tenant, task };
    add(this.#share("store", [store], owner), whole);
    add(this.#share("tenant", [tenant], owner), whole);
    if (task) add(this.#share("task", [tenant, task], owner), whole);

    add(this.#band("now"), usage.awaitingDeletion);
    for (const part of usage.expiringByTime) add(this.#band(part.withinSeconds ?? "later"), part);
    add(this.#band("withTask"), usage.untilTaskEnds);
    add(this.#band("never"), usage.neverExpiring);
    add(this.#band("never"), usage.untilTaskEnds, -1);
  }

  /** For a number of seconds, all that is freed until then. The API gives separate bands. @param {When} when */
  freedBy(when) {
    if (typeof when !== "number") return this.#band(when);
    const total = nothing();
    for (const [band, part] of this.#bands) if (band === "now" || Number(band) <= when) add(total, part);
    return total;
  }

  /** @param {When} when */
  #band(when) {
    const amount = this.#bands.get(when) ?? nothing();
    this.#bands.set(when, amount);
    return amount;
  }

  /** Largest first. @param {"store" | "tenant" | "task"} by */
  ranked(by) {
    return [...this.#shares[by].values()].sort((a, b) => b.bytes - a.bytes);
  }

  /** @param {"store" | "tenant" | "task"} by @param {(string | null)[]} identity @param {Omit<Share, keyof Amount>} owner */
  #share(by, identity, owner) {
    const key = JSON.stringify(identity);
    const share = this.#shares[by].get(key) ?? { ...owner, ...nothing() };
    this.#shares[by].set(key, share);
    return share;
  }
}
