// Makes one element like another, and changes no more than it must. So the focus, a key
// that is down, what was typed and what was unfolded all outlast a refresh.

const operatorsOwn = ["open", "aria-busy"]; // attributes that the server knows nothing of

export function morph(old, fresh) {
  const focused = document.activeElement;
  morphNode(old, fresh);
  if (document.activeElement !== focused && focused.isConnected) focused.focus({ preventScroll: true }); // it was moved
}

// markGone shows that the server no longer has what the page still shows.
export function markGone(element) {
  element.toggleAttribute("data-gone", true);
  for (const button of [element, ...element.querySelectorAll("*")].filter((e) => e.matches("button"))) {
    button.ariaDisabled = "true";
  }
}

const isElement = (node) => node.nodeType === Node.ELEMENT_NODE;

function morphNode(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!isElement(old)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !operatorsOwn.includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

// Nodes of one kind stand for each other, in their order.
const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function morphChildren(old, fresh) {
  const spare = Map.groupBy(old.childNodes, kindOf);
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = spare.get(kindOf(child))?.shift();
    if (!kept) return document.importNode(child, true);
    morphNode(kept, child);
    return kept;
  });

  let gone; // it has the focus, so it stays until that moves on
  for (const node of [...spare.values()].flat()) {
    if (node.dataset?.key !== undefined && node.contains(document.activeElement)) gone = node;
    else node.remove();
  }
  if (gone) markGone(gone);

  let next = old.firstChild;
  for (const node of wanted) {
    // Text gives way, as an element that is moved forgets how far it was scrolled.
    while (next && (next === gone || (isElement(node) && !isElement(next)))) next = next.nextSibling;
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}
