/** @import { Platform } from "../types.js" */

import { browser } from "./browser.js";

/** The platform that the client runs on. In Node, the package's entry point replaces its parts. @type {Platform} */
export const platform = { ...browser };
