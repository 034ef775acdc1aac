// Uploads 200 MB and reads them back. It prints both hashes, and the most megabytes that the process has held.

import { createHash, randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { StateClient } from "taskstate";

const store = new StateClient({ retries: 30 }).store();
const [sent, received] = [createHash("sha256"), createHash("sha256")];

function* pieces() {
  const piece = randomBytes(1_000_000);
  for (let index = 0; index < 200; index++) {
    piece[0] = index;
    sent.update(piece);
    yield piece;
  }
}

await store.upload("large", pieces());
const peak = Number(/VmHWM:\s*(\d+)/.exec(readFileSync("/proc/self/status", "utf8"))[1]) / 1000;
for await (const piece of store.open("large")) received.update(piece);
console.log(sent.digest("hex"), received.digest("hex"), Math.round(peak));
