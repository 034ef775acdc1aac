// A view's address is `#/screen?name=value`. The browser sends none of it to the server.

/** @typedef {Record<string, string | null | undefined>} Values */

export function currentRoute() {
  const [, screen, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { screen, values: /** @type {Values} */ (Object.fromEntries(new URLSearchParams(query))) };
}

/** @param {string} screen @param {Values} [values] Those that are empty are left out. */
export function link(screen, values = {}) {
  const query = Object.entries(values)
    .flatMap(([name, value]) => (value ? [`${name}=${encodeURIComponent(value).replaceAll("%3A", ":")}`] : []))
    .join("&");
  return `#/${screen}${query && `?${query}`}`;
}

/** @param {Values} one @param {Values} other @param {...string} names */
export const differOnlyIn = (one, other, ...names) =>
  Object.keys({ ...one, ...other }).every((name) => names.includes(name) || (one[name] || "") === (other[name] || ""));

/**
 * Shows a view, afresh if it is the current one.
 * @param {string} address
 */
export function go(address) {
  if (new URL(address, location.href).href === location.href) reload();
  else location.hash = address;
}

/** Changes the address in place, and shows nothing anew. @param {string} address */
export const rewrite = (address) => history.replaceState(null, "", address);

export function reload() {
  dispatchEvent(new Event("reload"));
}
