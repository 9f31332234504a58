// Makes an element match a new one in place, so that focus and scrolling survive a refresh.

export function morph(old, next) {
  if (old.nodeName !== next.nodeName) return old.replaceWith(next);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  if (next.hasAttribute("data-unchanged") || old.isEqualNode(next)) return;

  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, [...next.childNodes]);
}

// A child with an id is only ever matched by that id: a row never turns into another patient's.
function morphChildren(parent, wanted) {
  const named = new Map([...parent.children].map((child) => [child.id, child]));
  wanted.forEach((child, place) => {
    const current = parent.childNodes[place] ?? null;
    const match = child.id ? named.get(child.id) : current?.id ? null : current;
    if (match !== current || !match) parent.insertBefore(match ?? child, current);
    if (match) morph(match, child);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}
