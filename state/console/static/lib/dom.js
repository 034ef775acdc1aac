// Builds the page. Text only ever becomes a text node or an attribute: nothing in the console parses HTML.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Content */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes] A function is a handler, such as `onclick`. What is false or null is left out.
 * @param {...Content} content
 */
export function h(tag, attributes = {}, ...content) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== false && value != null) setAttribute(element, name, value === true ? "" : String(value));
  }
  return fill(element, ...content);
}

/**
 * Replaces an element's content.
 * @template {Element} E
 * @param {E} element
 * @param {...Content} content
 */
export function fill(element, ...content) {
  element.replaceChildren();
  for (const leaf of content.flat(2)) {
    if (leaf !== false && leaf != null) element.append(leaf instanceof Node ? leaf : String(leaf));
  }
  return element;
}

/**
 * Like `fill`, but keeps the nodes that are there, so that a refresh disturbs no focus, selection or transition. If
 * the element with the focus goes, the focus moves to `element`, and never to whatever has taken its place.
 * @param {HTMLElement} element
 * @param {...Content} content
 */
export function update(element, ...content) {
  const focused = element.contains(document.activeElement) && document.activeElement;
  updateChildren(element, h("div", {}, ...content));
  if (!(focused instanceof HTMLElement) || focused === document.activeElement) return;
  if (!focused.isConnected) element.tabIndex = -1;
  (focused.isConnected ? focused : element).focus({ preventScroll: true });
}

/** What a node stands for. It is only ever updated into one that stands for the same. @param {Node} node */
function identity(node) {
  if (!(node instanceof HTMLElement)) return node.nodeName;
  const label = node instanceof HTMLButtonElement ? node.textContent : node.ariaLabel;
  return `${node.nodeName} ${node.dataset.key ?? node.getAttribute("href") ?? label}`;
}

/** @param {Element} current @param {Element} wanted */
function updateChildren(current, wanted) {
  const present = Map.groupBy(current.childNodes, identity);
  const nodes = [...wanted.childNodes].map((node) => {
    const old = present.get(identity(node))?.shift();
    if (old instanceof HTMLElement && node instanceof HTMLElement) return updateElement(old, node);
    if (old?.isEqualNode(node)) return old;
    old?.remove();
    return node;
  });
  for (const spare of [...present.values()].flat()) spare.remove();
  let next = current.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else current.insertBefore(node, next);
  }
}

/** @param {HTMLElement} current @param {HTMLElement} wanted */
function updateElement(current, wanted) {
  for (const name of current.getAttributeNames()) if (!wanted.hasAttribute(name)) current.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (current.getAttribute(name) !== value) setAttribute(current, name, value);
  }
  current.onclick = wanted.onclick;
  updateChildren(current, wanted);
  return current;
}

/** @param {HTMLElement} element @param {string} name @param {string} value */
function setAttribute(element, name, value) {
  // The content security policy refuses a style attribute, but not the style object.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}
