// The package's public names. Browsers load this file, and Node loads it through node.js.

export { StateClient } from "./client.js";
export { StateError, TaskFailed } from "./errors.js";
export { exact } from "./ids.js";
export { ExactNumber, RawJson } from "./json.js";
export { dismiss } from "./tasks/block.js";

/** @typedef {import("./client.js").Store} Store */
/** @typedef {import("./state.js").State} State */
/** @typedef {import("./tasks/task.js").Task} Task */
/** @typedef {import("./types.js").Entry} Entry */
/** @typedef {import("./types.js").Operation} Operation */
/** @typedef {import("./types.js").RunningOptions} RunningOptions */
/** @typedef {import("./types.js").TaskInfo} TaskInfo */
