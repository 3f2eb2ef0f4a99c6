// Listing an output's errors: selecting their words, adding and removing them, and marking them in the texts.
const errorFields = [...document.querySelectorAll('.field[data-kind="errors"]')];
// A conversation has a box for each piece. Its `start` is the piece's place in the whole text, where that is known.
const textBoxes = [...document.querySelectorAll("[data-exact]")];
const selected = new Map(); // by field, the {box, start, end, words} last selected for it
const ownTypes = new Map(); // by field, the type that it had before words of a source made it an omission
const absent = new Map(); // by field, the words that were last refused for being in no text
const removed = new Map(); // by field, the lines that Undo brings back

const oneLine = (words) => words.replace(/\s+/g, " ").trim();
const errorLines = (field) => answerTo(field.dataset.key).split("\n").filter((line) => line.includes("|"));
const exactText = (box) => JSON.parse(box.dataset.exact);
const nameOf = (box) => box.dataset.text.split(" ")[0];

function whyNotAdded() {
  const field = errorFields.find((each) => each.elements.span.value.trim());
  if (!field) return "";
  return shownCase.status[absent.get(field) === oneLine(field.elements.span.value) ? "not_there" : "not_added"];
}

function errorIn(line) {
  const [, severity, issueType, words, foundIn, start, end] = line.match(/^(.*?) \| (.*?) \| ?(.*?)(?: @(\w+):(\d+)-(\d+))?$/s);
  return { severity, issueType, words, foundIn, start: Number(start), end: Number(end) };
}

// An output's own passages take the place of the shared context.
function isTextOf(field, box) {
  const own = `${nameOf(box)} ${field.dataset.side}`;
  return box.dataset.text === (textBoxes.some((each) => each.dataset.text === own) ? own : nameOf(box));
}

function isInAText(field, words) {
  const folded = (text) => text.normalize("NFKD").toLowerCase().replaceAll("’", "'").replace(/\s/g, "");
  const mayQuoteASource = "ofASource" in field.elements.issue_type.selectedOptions[0].dataset;
  const texts = textBoxes.filter((box) => isTextOf(field, box) && (mayQuoteASource || nameOf(box) === "output")).map(exactText);
  const wanted = (mayQuoteASource && document.getElementById("must_include")?.textContent) || "";
  return [...texts, wanted].some((text) => folded(text).includes(folded(words)));
}

// Where the words are, if they lie in the selection or across it. They may have been shortened or added to.
function placeOf(words, { box, start, end }) {
  if (box.dataset.start === "" || !["output", "input", "context"].includes(nameOf(box))) return "";
  const text = exactText(box);
  const pattern = words.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replaceAll(" ", "\\s+");
  let best = { shared: 0 };
  for (const found of text.matchAll(new RegExp(`(?=(${pattern}))`, "g"))) {
    const from = Array.from(text.slice(0, found.index)).length;
    const to = from + Array.from(found[1]).length;
    const shared = Math.min(to, end) - Math.max(from, start);
    if (shared > best.shared) best = { shared, from, to };
    if (from >= end) break;
  }
  const offset = Number(box.dataset.start);
  return best.shared ? ` @${nameOf(box)}:${offset + best.from}-${offset + best.to}` : "";
}

function restoreType(field) {
  if (ownTypes.has(field)) field.elements.issue_type.value = ownTypes.get(field);
  ownTypes.delete(field);
}

function setWords(field, words) {
  field.elements.span.value = words;
  field.elements.discard.hidden = !words;
  showStatus();
}

// Words of a shared text were offered to every output, and the others have no more need of them.
function endOffer(field) {
  const offer = selected.get(field);
  const isUntouched = (other) => offer && selected.get(other) === offer && other.elements.span.value === offer.words;
  for (const each of errorFields.filter((other) => other === field || isUntouched(other))) {
    selected.delete(each);
    restoreType(each);
    setWords(each, "");
  }
  getSelection().removeAllRanges();
  focusField(field);
}

function addError(field) {
  const { span, issue_type, severity } = field.elements;
  const words = oneLine(span.value);
  if (!words) return span.focus();
  const place = selected.has(field) ? placeOf(words, selected.get(field)) : "";
  if (!place && !isInAText(field, words)) {
    absent.set(field, words);
    showStatus();
    return span.focus();
  }
  const line = `${severity.value} | ${issue_type.value} | ${words}${place}`;
  endOffer(field);
  give(field, [...errorLines(field), line].join("\n"));
}

function removeError(field, place) {
  removed.set(field, [...(removed.get(field) ?? []), [place, errorLines(field)[place]]]);
  // With its last error gone, the output is unanswered: only the rater may say that it has none.
  give(field, errorLines(field).toSpliced(place, 1).join("\n"));
  focusField(field);
}

function undoRemoval(field) {
  const [place, line] = removed.get(field).pop();
  give(field, errorLines(field).toSpliced(place, 0, line).join("\n"));
  focusField(field);
}

function errorTitle(field, { severity, issueType }) {
  const named = (menu, value) => [...menu.options].find((each) => each.value === value)?.text ?? value;
  return `${named(field.elements.severity, severity)} · ${named(field.elements.issue_type, issueType)}`;
}

function showErrorList(field) {
  const list = field.querySelector(".listed");
  field.elements.undo.hidden = !removed.get(field)?.length;
  const items = errorLines(field).map(errorIn).map((error, place) => {
    const remove = Object.assign(element("button", "", list.dataset.remove), { type: "button" });
    // The second click of a double click would land on the next error's button.
    remove.onclick = (event) => event.detail < 2 && removeError(field, place);
    return element("li", "", element("span", "", `${place + 1}. ${errorTitle(field, error)} · `, element("bdi", "", error.words)), remove);
  });
  if (items.map((each) => each.textContent).join("") !== list.textContent) list.replaceChildren(...items);
}

function showErrorMarks() {
  for (const box of textBoxes) {
    const [text, offset] = [exactText(box), Number(box.dataset.start || NaN)];
    const length = Array.from(text).length;
    const stretches = errorFields.flatMap((field) =>
      errorLines(field)
        .map(errorIn)
        .map((error, place) => ({ ...error, kind: errorClass(error.severity), number: place + 1, title: errorTitle(field, error) }))
        .map((error) => ({ ...error, start: Math.max(error.start - offset, 0), end: Math.min(error.end - offset, length) }))
        .filter((error) => error.foundIn === nameOf(box) && error.start < error.end && isTextOf(field, box)),
    );
    const drawn = JSON.stringify(stretches); // drawing the same again would undo a selection
    if (box.drawn !== drawn) box.replaceChildren(...markedNodes(text, stretches));
    box.drawn = drawn;
  }
}

// The selection's part inside `box`, in code points. A drag may have ended outside it.
function selectedStretch(box, range) {
  const offset = (node, at) => {
    const before = new Range();
    before.selectNodeContents(box);
    const side = before.comparePoint(node, at);
    if (side === 0) before.setEnd(node, at);
    return side < 0 ? 0 : Array.from(before.toString()).length;
  };
  const characters = Array.from(box.textContent);
  let [start, end] = [offset(range.startContainer, range.startOffset), offset(range.endContainer, range.endOffset)];
  while (start < end && !characters[start].trim()) start++;
  while (start < end && !characters[end - 1].trim()) end--;
  return { start, end, words: oneLine(characters.slice(start, end).join("")) };
}

function offerSelection() {
  const selection = getSelection();
  const box = !selection.isCollapsed && textBoxes.find((each) => each.contains(selection.anchorNode));
  if (!box) return;
  const offer = { box, ...selectedStretch(box, selection.getRangeAt(0)) };
  const offered = errorFields.filter((field) => offer.words && isTextOf(field, box));
  for (const field of offered) {
    const { issue_type } = field.elements;
    restoreType(field);
    if (nameOf(box) !== "output" && issue_type.querySelector('[value="Omission"]')) {
      ownTypes.set(field, issue_type.value);
      issue_type.value = "Omission";
    }
    selected.set(field, offer);
    setWords(field, offer.words);
  }
  if (offered.length && !offered.includes(current)) makeCurrent(offered[0]);
  if (offered.length) scrollWithin(current);
}

for (const field of errorFields) {
  const { add, discard, undo, span, issue_type } = field.elements;
  add.onclick = () => addError(field);
  discard.onclick = () => endOffer(field);
  undo.onclick = () => undoRemoval(field);
  issue_type.onchange = () => {
    absent.delete(field);
    showStatus();
  };
  span.oninput = () => setWords(field, span.value);
}
document.addEventListener("selectionchange", offerSelection);
