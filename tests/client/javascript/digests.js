// Prints the digests of the entry `numbers` and of each number in it, in every form in which a step can be given them.

import { RawJson } from "taskstate";
import { argumentsDigest } from "../../../packages/js/client/tasks/step-format.js";
import { all, store } from "./support.js";

const digests = (...forms) => Promise.all(forms.map((form) => argumentsDigest("step", [form])));
const [read, raw] = [await store.get("numbers"), await store.get("numbers", { raw: true })];
const [listed] = await all(store.list("numbers", { values: true }));
const texts = raw.value.text.slice(1, -1).split(",");
const numbers = await Promise.all(texts.map((text, index) => digests(read.value[index], new RawJson(text))));
console.log(JSON.stringify({ numbers, entry: await digests(read, raw, listed) }));
