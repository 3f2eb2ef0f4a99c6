// Make `shown` like `fresh`, and never move what has the focus, so that even a word that is half typed in an
// input method stays. An element marked `data-kept` belongs to a script, and is left alone.
function morph(shown, fresh) {
  const isKept = (node) => node.nodeType === Node.ELEMENT_NODE && node.hasAttribute("data-kept");
  if (isKept(shown) || shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) return void (shown.data = fresh.data);
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);

  const keyOf = (node) => node.id || node.nodeName;
  const spare = Map.groupBy(shown.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) if (!isKept(node)) node.remove();
  let next = shown.firstChild;
  for (const [own, node] of pairs) {
    if (own && (own === next || own.contains(document.activeElement))) next = own.nextSibling;
    else shown.insertBefore(own ?? node, next);
    if (own) morph(own, node);
  }
}
