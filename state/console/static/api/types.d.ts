// The API's shapes come from its OpenAPI document, so that a change there fails the console's type check.
import type { components } from "openapi";

export type Schemas = components["schemas"];
export type Entry = Schemas["Entry"];
export type Task = Schemas["Task"];
export type Usage = Schemas["Usage"];
export type Amount = Schemas["Amount"];

/** Whose state, in which store. */
export type Place = { store: string; tenant: string; task?: string | null };
/** The same, or with no store, for what is in all of them. */
export type Owner = Omit<Place, "store"> & { store?: string };

export type Page<Item> = { items: Item[]; cursor: string | null };
