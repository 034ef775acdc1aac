// The package as Node loads it.

import { platform } from "./platforms/current.js";
import { node } from "./platforms/node.js";

Object.assign(platform, node);

export * from "./index.js";
