/**
 * Makes a tree one stop for the Tab key, within which the arrow keys move. A folder unfolds on its `toggle` event.
 * @param {HTMLElement} tree
 */
export function moveByKeys(tree) {
  const ITEM = /** @type {"a"} */ ("[role=treeitem][tabindex]");
  const visibleItems = () => [...tree.querySelectorAll(ITEM)].filter((item) => item.offsetParent !== null);

  /** @param {HTMLElement | null | undefined} item By default the first. */
  function enterAt(item) {
    tree.querySelector('[tabindex="0"]')?.setAttribute("tabindex", "-1");
    (item ?? tree.querySelector(ITEM))?.setAttribute("tabindex", "0");
  }

  tree.addEventListener("focusin", ({ target }) => {
    if (target instanceof HTMLElement && target.matches(ITEM)) enterAt(target);
  });

  tree.addEventListener("keydown", (event) => {
    const items = visibleItems();
    const index = items.indexOf(/** @type {HTMLAnchorElement} */ (event.target));
    if (index < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    const item = items[index];
    const toggle = () => item.dispatchEvent(new Event("toggle"));
    const parent = item.closest("[role=group]")?.parentElement?.querySelector(ITEM);
    /** @type {Record<string, () => unknown>} */
    const moves = {
      ArrowDown: () => items[index + 1]?.focus(),
      ArrowUp: () => items[index - 1]?.focus(),
      Home: () => items[0].focus(),
      End: () => items.at(-1)?.focus(),
      ArrowRight: () => (item.ariaExpanded === "false" ? toggle() : item.ariaExpanded && items[index + 1]?.focus()),
      ArrowLeft: () => (item.ariaExpanded === "true" ? toggle() : parent?.focus()),
    };
    if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    moves[event.key]();
  });

  return {
    enterAt,
    focusIn: (/** @type {Element} */ row) => row.querySelector(ITEM)?.focus(),
    focus: () => tree.querySelector(/** @type {"a"} */ ('[tabindex="0"]'))?.focus(),
  };
}
