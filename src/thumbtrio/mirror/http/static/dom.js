// Builds elements. Strings become text nodes, so a file's name is never parsed as markup.

export const byId = (id) => document.getElementById(id);

/** A key that starts with "on" is a listener, and any other an attribute. */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (value != null) node.setAttribute(key, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

export const icon = (name) => element("span", { class: `icon icon-${name}`, "aria-hidden": "true" });

/** Leaves equal text alone, which keeps a selection and spares a screen reader. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Replaces the children if they differ, and keeps the focus on the link or button that had it. */
export function refill(parent, children) {
  const old = [...parent.children];
  if (old.length === children.length && old.every((node, at) => node.isEqualNode(children[at]))) return;
  const keyOf = (node) => node.getAttribute("href") ?? node.dataset.key;
  const focused = parent.contains(document.activeElement) && keyOf(document.activeElement);
  parent.replaceChildren(...children);
  [...parent.querySelectorAll("a, button")].find((node) => keyOf(node) === focused)?.focus({ preventScroll: true });
}

/** Fills the box that stands in for content: empty, loading or failed. With no notice, hides it. */
export function showNotice(box, [picture, title, text] = []) {
  box.hidden = !title;
  refill(box, title ? [icon(picture), element("h2", {}, title), element("p", {}, text)] : []);
}

export function announce(text) {
  byId("announcer").textContent = text;
}
