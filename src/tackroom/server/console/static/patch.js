// Updating a page in place.

// These are the reader's. A form's nonce stays too, or the same form sent twice would count as two.
const KEPT = "input:not([name=version]), textarea, select, noscript, [data-keep]";
const KEPT_ATTRIBUTES = ["open", "aria-busy"];

function patchAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (KEPT_ATTRIBUTES.includes(name) || value === shown.getAttribute(name)) continue;
    // The shortcuts give it to a row, which would lose the focus with it.
    if (name === "tabindex" && shown === document.activeElement) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

/** What the server draws only once, such as the reason for a refusal, or what a script has added. */
const isExtra = (node) => node.nodeType === Node.ELEMENT_NODE && node.matches("[role=alert], [name=drafted]");

/** Make `shown` like `fresh`, and leave alone what was typed, what is folded out, the focus and the scrolling. */
export function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.matches(KEPT)) return;
  patchAttributes(shown, fresh);
  // Nodes with an id keep their order, so none is ever moved, which would cost it its focus.
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...shown.children]) if (child.id && !wanted.has(child.id)) child.remove();
  const present = new Set([...shown.children].map((child) => child.id));
  const nodes = [...shown.childNodes].filter((node) => !isExtra(node));
  let at = 0;
  for (const next of [...fresh.childNodes]) {
    if (next.id && present.has(next.id)) while (nodes[at] && nodes[at].id !== next.id) nodes[at++].remove();
    if (nodes[at]?.nodeName === next.nodeName && nodes[at].id === next.id) patch(nodes[at++], next);
    else shown.insertBefore(next, nodes[at] ?? null);
  }
  for (const node of nodes.slice(at)) node.remove();
}
