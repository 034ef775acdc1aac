// The app's address, and the token that goes with each request.

/** @import { ClientOptions } from "../types.js" */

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
