/** @import { Owner } from "../api/types.js" */
/** @import { Content } from "../lib/dom.js" */

import { fill, h } from "../lib/dom.js";
import { valuesOf } from "./fields.js";
import { ownerLine } from "./owners.js";
import { messageOf, notice, toast } from "./states.js";
import { button, text } from "./widgets.js";

const SIGNED_OUT = "You are no longer signed in. Copy what you typed, then close this and sign in again.";
const STOPPED = "Nothing more is sent, but what was already sent may still happen. Look before you repeat it.";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Owner} owner Whose state it is about.
 * @property {Content} content
 * @property {string} [action] The label of the button that says yes. Without one, the dialog only shows something.
 * @property {(values: Record<string, string>, closed: AbortSignal) => Promise<unknown>} [run] If it throws, the dialog
 *   shows why and stays open with all that was typed. It also stays open if this returns `false`.
 * @property {boolean} [dangerous]
 * @property {boolean} [wide]
 */

/** @param {Question} question */
export function ask({ title, owner, content, action, run, dangerous, wide }) {
  const closed = new AbortController();
  const [problem, signedOut] = [h("div"), h("div")];
  const no = button("Close", null, () => dialog.close());
  const yes = h("button", { class: dangerous ? "button primary danger" : "button primary", hidden: !action }, action);
  const form = h(
    "form",
    { class: "stack" },
    h("header", {}, h("h2", {}, text(title)), ownerLine(owner)),
    content,
    problem,
    signedOut,
    h("footer", {}, no, yes),
  );
  const dialog = h("dialog", { class: wide && "wide", "aria-label": title }, form);
  let [edited, isRunning] = [false, false];

  form.oninput = () => {
    edited = true;
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (isRunning || yes.hidden || yes.disabled) return;
    // Not `disabled`, which would take the focus away.
    [isRunning, yes.ariaDisabled] = [true, "true"];
    fill(no, "Stop");
    fill(problem);
    try {
      if ((await run?.(valuesOf(form), closed.signal)) !== false) dialog.close();
    } catch (error) {
      fill(problem, notice("red", text(messageOf(error))));
    }
    [isRunning, yes.ariaDisabled] = [false, null];
    fill(no, "Close");
  };
  form.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    const isShortcut = event.ctrlKey || event.metaKey;
    if (!isShortcut && event.target instanceof HTMLTextAreaElement) return;
    // A key that is held down would say yes to whatever the dialog asks next.
    if (event.repeat || isShortcut) event.preventDefault();
    if (isShortcut && !event.repeat) form.requestSubmit();
  };
  dialog.oncancel = (event) => {
    if (!edited || isRunning || !event.cancelable) return;
    event.preventDefault();
    edited = false;
    fill(problem, notice("amber", "Nothing here has been saved. Press Escape again to discard it."));
  };
  addEventListener("beforeunload", (event) => (edited || isRunning) && event.preventDefault(), closed);
  addEventListener("hashchange", () => edited || isRunning || dialog.close(), closed);
  addEventListener("signedout", () => (edited ? fill(signedOut, notice("amber", SIGNED_OUT)) : dialog.close()), closed);
  dialog.onclose = () => {
    if (isRunning) toast(STOPPED, "amber");
    closed.abort();
    dialog.remove();
  };
  document.body.append(dialog);
  dialog.showModal();
  return { yes, closed: closed.signal };
}
