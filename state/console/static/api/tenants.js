// Tenants as the console names them: by an isolation key as it is spelt, or by one of the two constants here.

import { NO_TENANT } from "../client/http/session.js";
import { storedId } from "../client/ids.js";

export { NO_TENANT };
/** For the screens that can show every tenant at once. The tenant that is called so is `*~exact~`. */
export const ALL_TENANTS = "*";

/** The API gives isolation keys in lower case, but takes one only as its tenant first spelt it. @type {Map<string, string>} */
const spellings = new Map();

/** The form that is the same for all of a tenant's spellings. @param {string} tenant */
export const tenantKey = (tenant) => (tenant === NO_TENANT ? tenant : storedId(tenant));

/** @param {string} tenant */
export const rememberSpelling = (tenant) => spellings.set(tenantKey(tenant), tenant);

/** The tenant of something that the API has given. @param {{ isolationKey: string | null }} owned */
export const tenantOf = ({ isolationKey }) =>
  isolationKey === null ? NO_TENANT : (spellings.get(isolationKey) ?? isolationKey);
