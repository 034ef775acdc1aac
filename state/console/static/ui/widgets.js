// Small pieces that several screens show.

/** @import { Attributes, Content } from "../lib/dom.js" */
/** @import { IconName } from "./icons.js" */

import { now } from "../lib/clock.js";
import { h } from "../lib/dom.js";
import { date, duration } from "../lib/format.js";
import { icon } from "./icons.js";

/** @typedef {"neutral" | "accent" | "blue" | "green" | "amber" | "red"} Tone */

/** Users' text, such as an id. @param {string} value */
export const text = (value) => h("span", { class: "text" }, value);

/** @param {...Content} content */
export const muted = (...content) => h("span", { class: "muted" }, ...content);

/** @param {Tone} tone @param {string} label */
export const badge = (tone, label) => h("span", { class: `badge tone-${tone}` }, label);

/**
 * While its action is under way it takes no second click. The page reports an action that fails.
 * @param {string} label
 * @param {IconName | null} symbol
 * @param {() => unknown} action
 * @param {string} [kind]
 */
export function button(label, symbol, action, kind = "") {
  let isBusy = false;
  /** @param {MouseEvent} event */
  async function onclick({ currentTarget }) {
    if (isBusy || !(currentTarget instanceof HTMLElement)) return;
    [isBusy, currentTarget.ariaDisabled] = [true, "true"];
    try {
      await action();
    } finally {
      [isBusy, currentTarget.ariaDisabled] = [false, null];
    }
  }
  return h(
    "button",
    { type: "button", class: `button ${kind}`, onclick },
    symbol && icon(symbol),
    h("span", {}, label),
  );
}

/** @param {string} href @param {Content} label */
export const anchor = (href, label) => h("a", { href, class: "link" }, label);

/** @param {string} href @param {string} label */
export const backLink = (href, label) => h("a", { href, class: "crumb" }, icon("back"), label);

/** @param {Content} title @param {Content} note @param {...Content} actions */
export const heading = (title, note, ...actions) =>
  h(
    "div",
    { class: "heading" },
    h("div", {}, h("h1", {}, title), note && h("p", { class: "muted" }, note)),
    h("div", { class: "row" }, ...actions),
  );

/** @param {string} title @param {Content} aside @param {...Content} content */
export const card = (title, aside, ...content) =>
  h(
    "section",
    { class: "card", "aria-label": title },
    h("header", {}, h("h2", {}, title), h("div", { class: "row small muted" }, aside)),
    ...content,
  );

/** @param {([name: string, value: Content, attributes?: Attributes] | false)[]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts padded" },
    pairs.map((pair) => pair && h("div", pair[2], h("dt", {}, pair[0]), h("dd", {}, pair[1] || muted("—")))),
  );

/**
 * @template Row
 * @param {Row[]} rows
 * @param {([title: string, cell: (row: Row) => Content, className?: string] | false)[]} wanted
 * @param {(row: Row) => string} [keyOf] What a row stands for, in a table that is refreshed.
 */
export function table(rows, wanted, keyOf) {
  const columns = wanted.filter((column) => column !== false);
  const titles = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const lines = rows.map((row) =>
    h(
      "tr",
      { "data-key": keyOf?.(row) },
      columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))),
    ),
  );
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, lines)));
}

/** @param {Record<string, string>} tags */
export const tagList = (tags) =>
  h(
    "span",
    { class: "badges" },
    Object.entries(tags).map(([name, value]) => h("span", { class: "tag" }, muted(text(name), ": "), text(value))),
  );

/** A moment as its distance from now, which keeps counting. @param {string | null | undefined} iso */
export const moment = (iso) => (iso ? h("time", { datetime: iso, title: date(iso) }, fromNow(iso)) : null);

/** @param {string} iso */
function fromNow(iso) {
  const seconds = (Date.parse(iso) - now()) / 1000;
  if (Math.abs(seconds) < 1) return "just now";
  return seconds > 0 ? `in ${duration(seconds)}` : `${duration(-seconds)} ago`;
}

setInterval(() => {
  for (const time of document.querySelectorAll("time")) {
    const distance = fromNow(time.dateTime);
    if (time.textContent !== distance) time.textContent = distance;
  }
}, 1000);
