// The app's address, and the token that goes with each request.

/** @import { ClientOptions } from "../types.js" */

import { textOf } from "../bytes.js";
import { StateError } from "../errors.js";
import { platform } from "../platforms/current.js";

/** The app's address, with no slash at its end. @param {ClientOptions["url"]} url */
export function appUrl(url = platform.variables.TASKSTATE_URL) {
  const address = URL.canParse(`${url}`) ? new URL(`${url}`) : null;
  if (!address || !/^https?:$/.test(address.protocol) || address.href !== address.origin + address.pathname) {
    throw new StateError(
      "misconfigured",
      "Set TASKSTATE_URL, or pass `url`, to the app's address: http:// or https://, the host, and no login or query.",
    );
  }
  return address.href.replace(/(\/api\/v1)?\/*$/, "");
}

/** Keeps the token in a private field, so that logging a client or a handle does not show it. */
export class Bearer {
  #token;

  /** @param {ClientOptions["token"]} token */
  constructor(token = platform.variables.TASKSTATE_TOKEN) {
    this.#token = typeof token === "function" ? token : usable(token);
    this.tenant = typeof token === "string" ? tenantOf(token) : "*";
  }

  async header() {
    return `Bearer ${typeof this.#token === "string" ? this.#token : usable(await this.#token())}`;
  }
}

/** @param {unknown} token */
function usable(token) {
  if (typeof token === "string" && /^[!-~]+$/.test(token.trim())) return token.trim();
  throw new StateError("misconfigured", "There is no usable token. Set TASKSTATE_TOKEN, or pass `token`.");
}

/**
 * The isolation key that a token says it is bound to: null for none, and `*` for any.
 * @param {string} token
 * @returns {string | null}
 */
function tenantOf(token) {
  try {
    const binary = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    const claims = JSON.parse(textOf(Uint8Array.from(binary, (byte) => byte.charCodeAt(0))));
    return claims.iss === "taskstate" ? (claims.isolation ?? null) : "*";
  } catch {
    return "*";
  }
}
