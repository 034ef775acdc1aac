// Uploads 200 MB and reads them back. It prints both hashes, and the most megabytes that the process has held.

import { createHash, randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import http from "node:http";
import { connect } from "node:net";
import { StateClient } from "taskstate";

// Signed URLs name storage's own port, so the test gives that port and the port of a proxy before it.
const [storage, proxy] = process.argv.slice(2).map(Number);
http.globalAgent.createConnection = ({ host, port }) => connect(Number(port) === storage ? proxy : port, host);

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
