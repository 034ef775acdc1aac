// A field for a duration, which shows the date that it comes to while it is typed.

/** @import { Attributes, Content } from "../lib/dom.js" */

import { now } from "../lib/clock.js";
import { fill, h } from "../lib/dom.js";
import { date, NEVER, parseDuration } from "../lib/format.js";
import { field, input } from "./fields.js";
import { messageOf } from "./states.js";
import { moment, muted } from "./widgets.js";

/** A date with its distance from now. @param {number} time `Infinity` is never. */
export const dateAndDistance = (time) =>
  time === Infinity ? "Never" : h("span", {}, date(time), " ", muted("(", moment(new Date(time).toISOString()), ")"));

/** When a duration that begins at `start` ends. @param {number} start @param {number} seconds */
export const endOf = (start, seconds) => (seconds === NEVER ? Infinity : start + 1000 * seconds);

/** What `describe` gives, or else why it could not. @param {() => Content} describe */
export function orProblem(describe) {
  try {
    return describe();
  } catch (error) {
    return muted(messageOf(error));
  }
}

/** @param {string} label @param {string} name @param {Attributes} attributes @param {string} hint */
export function durationField(label, name, attributes, hint) {
  const [control, result] = [input(name, "", attributes), h("output", { class: "small" })];
  control.oninput = () =>
    fill(result, control.value.trim() && orProblem(() => dateAndDistance(endOf(now(), parseDuration(control.value)))));
  const whole = field(label, control, hint);
  control.after(result);
  return whole;
}
