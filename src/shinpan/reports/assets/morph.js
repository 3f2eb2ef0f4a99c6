// Make `shown` like `fresh`, and move no node that both have. So the focus, a selection and a word that is
// half typed in an input method all stay. An element marked `data-kept` belongs to a script, and is left alone.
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
  // Text is put around the elements, since only they can hold the focus.
  let before = null;
  for (const [own, node] of pairs) {
    const staysPut = own?.nodeType === Node.ELEMENT_NODE && (!before || before.compareDocumentPosition(own) & Node.DOCUMENT_POSITION_FOLLOWING);
    if (!staysPut && (!own || own.previousSibling !== before)) shown.insertBefore(own ?? node, before ? before.nextSibling : shown.firstChild);
    if (own) morph(own, node);
    before = own ?? node;
  }
}
