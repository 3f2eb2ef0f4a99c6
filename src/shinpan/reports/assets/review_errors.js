// Listing an output's errors: selecting their words, adding and removing them, and marking them in the texts.
const errorFields = [...document.querySelectorAll('.field[data-kind="errors"]')];
const textBoxes = [...document.querySelectorAll("[data-text]")].filter((box) => box.dataset.text in shownCase.texts);
const selected = new Map(); // by field, the {words, place} last selected for it
const removed = new Map(); // by field, the lines that Undo brings back

const oneLine = (words) => words.replace(/\s+/g, " ").trim();
const errorLines = (field) => answerTo(field.dataset.key).split("\n").filter((line) => line.includes("|"));
const hasUnaddedError = () => errorFields.some((field) => field.elements.span.value.trim());

function errorIn(line) {
  const [, severity, issueType, words, foundIn, start, end] = line.match(/^(.*?) \| (.*?) \| ?(.*?)(?: @(\w+):(\d+)-(\d+))?$/s);
  return { severity, issueType, words, foundIn, start: Number(start), end: Number(end) };
}

// Of a field's output, input or context.
function textBoxOf(field, name) {
  const names = [`${name} ${field.closest("[data-side]").dataset.side}`, name];
  return names.map((each) => textBoxes.find((box) => box.dataset.text === each)).find(Boolean);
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
    setWords(each, "");
  }
  getSelection().removeAllRanges();
  focusField(field);
}

function addError(field) {
  const { span, issue_type, severity } = field.elements;
  const words = oneLine(span.value);
  if (!words) return span.focus();
  const place = selected.get(field)?.words === words ? selected.get(field).place : "";
  endOffer(field);
  give(field, [...errorLines(field), `${severity.value} | ${issue_type.value} | ${words}${place}`].join("\n"));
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
    const stretches = errorFields.flatMap((field) =>
      errorLines(field)
        .map(errorIn)
        .map((error, place) => ({ ...error, kind: errorClass(error.severity), number: place + 1, title: errorTitle(field, error) }))
        .filter((error) => error.foundIn && textBoxOf(field, error.foundIn) === box),
    );
    const drawn = JSON.stringify(stretches); // drawing the same again would undo a selection
    if (box.drawn !== drawn) box.replaceChildren(...markedNodes(shownCase.texts[box.dataset.text], stretches));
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
  const [name] = box.dataset.text.split(" ");
  const { start, end, words } = selectedStretch(box, selection.getRangeAt(0));
  const offered = errorFields.filter((field) => words && textBoxOf(field, name) === box);
  const offer = { words, place: ` @${name}:${start}-${end}` };
  for (const field of offered) {
    const { issue_type } = field.elements;
    if (name !== "output" && issue_type.querySelector('[value="Omission"]')) issue_type.value = "Omission";
    selected.set(field, offer);
    setWords(field, words);
  }
  if (offered.length && !offered.includes(current)) makeCurrent(offered[0]);
}

for (const field of errorFields) {
  const { add, discard, undo, span } = field.elements;
  add.onclick = () => addError(field);
  discard.onclick = () => endOffer(field);
  undo.onclick = () => undoRemoval(field);
  span.oninput = () => setWords(field, span.value);
}
document.addEventListener("selectionchange", offerSelection);
