// Form fields. Each is read back by its name.

/** @import { Attributes, Content } from "../lib/dom.js" */
/** @import { Values } from "../lib/router.js" */

import { fill, h } from "../lib/dom.js";
import { go, link } from "../lib/router.js";
import { button } from "./widgets.js";

let fieldsMade = 0;

/** @param {string} label @param {HTMLElement} control @param {Content} [hint] */
export function field(label, control, hint) {
  control.id = `field-${++fieldsMade}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div",
    { class: "field" },
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

/** @param {string} name @param {string | null} [value] @param {Attributes} [more] */
export const input = (name, value, more) =>
  h("input", { name, value, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...more });

/** @param {string} name @param {string} value @param {Attributes} [more] */
export const textarea = (name, value, more) => h("textarea", { name, spellcheck: "false", ...more }, value);

/** @param {string} name @param {string | null | undefined} chosen @param {[value: string, label: string][]} options */
export const select = (name, chosen, options) =>
  h(
    "select",
    { name },
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );

/** @param {string} name @param {string} label @param {Attributes} [more] */
export const checkbox = (name, label, more) =>
  h("label", { class: "check" }, h("input", { type: "checkbox", name, ...more }), label);

/**
 * A field whose suggestions are fetched when it is first used. Anything else may be typed, so it works without them.
 * @param {string} label
 * @param {HTMLInputElement} control
 * @param {() => Promise<string[]>} suggest
 */
export function suggesting(label, control, suggest) {
  const whole = field(label, control);
  const list = whole.appendChild(h("datalist", { id: `${control.id}-list` }));
  control.setAttribute("list", list.id);
  const load = async () =>
    fill(
      list,
      (await suggest().catch(() => [])).map((value) => h("option", { value })),
    );
  control.addEventListener("focus", load, { once: true });
  return whole;
}

/** @param {HTMLFormElement} form */
export const valuesOf = (form) => /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form)));

/**
 * Fields whose values are the screen's address. A choice from a list applies at once, and typed text on Enter.
 * While one that is marked `data-owner` differs from the address, nothing beside the form can be used.
 * @param {string} screen
 * @param {Values} fixed
 * @param {...Content} fields
 */
export function filters(screen, fixed, ...fields) {
  const apply = () => go(link(screen, { ...fixed, ...valuesOf(form) }));
  const submit = Object.assign(
    button("Apply", "search", () => {}),
    { type: "submit" },
  );
  const form = h("form", { class: "filters", role: "search" }, ...fields, submit);
  form.onchange = ({ target }) => target instanceof HTMLSelectElement && apply();
  form.oninput = () => {
    const owners = form.querySelectorAll(/** @type {"input"} */ ("[data-owner]"));
    const isPending = [...owners].some((owner) => owner.value !== owner.defaultValue);
    submit.classList.toggle("primary", isPending);
    for (const part of form.parentElement?.children ?? []) part.toggleAttribute("inert", isPending && part !== form);
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    apply();
  };
  return form;
}
