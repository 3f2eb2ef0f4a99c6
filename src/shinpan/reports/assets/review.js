// The labelling page: its fields, its keys, and moving between cases.
const fields = [...document.querySelectorAll(".field")];
const notes = [...document.querySelectorAll(".rater-note")];
const tabs = [...document.querySelectorAll(".tabs button")]; // one for each field, where only one is shown at a time
const hints = [...document.querySelectorAll(".dock > .keys")]; // one for each field too
const outputs = [...document.querySelectorAll(".outputs > section")];
let current; // the field that keys go to
let typed = ""; // the keys so far of a number that may go on, as 1 may to 10
let justLeft; // the field whose answer moved the keys on, which is the one that Backspace corrects
let isLeaving = false; // keys are meant for a case that is not shown yet

const choicesOf = (field) => [...field.querySelectorAll(".choices button")];
const answerButtonsOf = (field) => [...field.querySelectorAll(".choices button, [name=unsure]")];

function makeCurrent(field) {
  if (field === current) return;
  [current, typed, justLeft] = [field, "", undefined];
  for (const each of fields) each.classList.toggle("current", each === field);
  for (const own of [tabs, hints]) own.forEach((each, place) => each.classList.toggle("current", fields[place] === field));
  for (const note of notes) note.classList.toggle("current", note.name === field.dataset.note);
  for (const output of outputs) output.classList.toggle("current", outputs.length > 1 && output.dataset.side === field.dataset.side);
  if (tabs.length) scrollWithin(tabs[fields.indexOf(field)]);
}

// Within its own box only. `scrollIntoView` would move the texts too.
function scrollWithin(part) {
  const [own, box] = [part, part.parentElement].map((each) => each.getBoundingClientRect());
  const shift = (start, end) => Math.min(own[start] - box[start] - 8, Math.max(own[end] - box[end] + 8, 0));
  part.parentElement.scrollBy(shift("left", "right"), shift("top", "bottom"));
}

// Where outputs lie one under another, the one that is asked about may be out of sight.
function showOutputOf(field) {
  const output = outputs.find((each) => each.dataset.side === field.dataset.side);
  if (!output) return;
  const [own, questions] = [output, dock].map((each) => each.getBoundingClientRect());
  const lowest = questions.left < own.right ? questions.top : innerHeight;
  if (own.top > lowest - 100 || own.bottom < 150) output.scrollIntoView();
}

function focusField(field) {
  makeCurrent(field);
  scrollWithin(field);
  (field.elements.number ?? field).focus({ preventScroll: true });
  field.elements.number?.select();
}

function stepTo(field) {
  const { side } = current.dataset;
  if (field) focusField(field);
  if (field && field.dataset.side !== side) showOutputOf(field);
}

function moveOn() {
  const [left, next] = [current, fields[fields.indexOf(current) + 1]];
  typed = "";
  if (next) stepTo(next);
  else document.getElementById("next").focus({ preventScroll: true });
  justLeft = left;
  return next;
}

// As in a text, Backspace takes back what was given last. A list of errors is too much to lose to one key.
function takeBack() {
  const answered = fields.slice(0, fields.indexOf(current) + 1).findLast((field) => answerTo(field.dataset.key));
  const field = justLeft ?? answered ?? current;
  focusField(field);
  justLeft = undefined;
  field.elements.clear.click();
}

function give(field, value) {
  noteUnsaved(field.dataset.key, value);
  // A note is stored with its answers, and must not go unnoticed with the last of them.
  for (const note of notes.filter((each) => !value && each.value.trim())) noteUnsaved(note.name, note.value);
  showAnswers();
  save();
}

function choose(field, value) {
  makeCurrent(field);
  if (field.elements.span?.value.trim()) return field.elements.span.focus();
  if (errorLines(field).length && value === "unsure") return;
  if (!errorLines(field).length) give(field, value);
  moveOn();
}

function showAnswers() {
  for (const field of fields) {
    const { key, kind } = field.dataset;
    const hasErrors = errorLines(field).length > 0;
    field.dataset.answer = answerTo(key);
    for (const button of answerButtonsOf(field)) {
      button.setAttribute("aria-pressed", button.value === answerTo(key));
      button.hidden = hasErrors;
    }
    tabs[fields.indexOf(field)]?.classList.toggle("done", Boolean(answerTo(key)));
    field.elements.clear.disabled = !answerTo(key) || hasErrors;
    const number = answerTo(key) === "unsure" ? "" : answerTo(key);
    if (field.elements.number && field.elements.number.value !== number) field.elements.number.value = number;
    if (kind === "errors") showErrorList(field);
  }
  for (const note of notes.filter((each) => each.value.trim() !== answerTo(each.name).trim())) note.value = answerTo(note.name);
  showErrorMarks();
  showStatus();
}

async function leave(link) {
  if (!link || isLeaving) return;
  if (outdated) return location.reload(); // going on would skip the case
  isLeaving = true;
  if (await isSafeToLeave()) location.href = link.href;
  else isLeaving = false;
}

// False for a key that means nothing in the current field.
function typeChoice(key) {
  const values = choicesOf(current).map((button) => button.value);
  const meant = { t: "tie", 0: values.find((value) => ["0", "none"].includes(value)) ?? "10" }[key] ?? key.toUpperCase();
  const wanted = typed ? typed + key : meant;
  const fitting = values.filter((value) => value.startsWith(wanted) && (value !== "tie" || wanted === "tie"));
  if (!fitting.length) return values.includes(typed) && /[\d-]/.test(key) ? retypeInNextField(key) : false;
  if (fitting.length === 1 && fitting[0] === wanted) {
    choose(current, wanted);
  } else {
    typed = wanted;
    if (values.includes(wanted)) give(current, wanted);
  }
  return true;
}

function retypeInNextField(key) {
  const number = moveOn()?.elements.number;
  return !number && typeChoice(key); // a number's own box takes the key
}

function onEnter(target) {
  if (target.matches("a, button, summary")) return false;
  if (current.elements.span && (current.elements.span.value.trim() || target !== current)) addError(current);
  else moveOn();
  return true;
}

function handles(key, target) {
  const isTyping = target.matches("[name=span], select");
  if (key === "enter") return onEnter(target);
  if (key === "escape" && current.elements.span) return endOffer(current), true;
  if (isTyping) return false;
  // Among items, N is "no". It goes to the next case only once the keys have moved past the last of them.
  if (current.dataset.kind === "item" && !outdated && !(key === "n" && target.id === "next")) {
    const answer = { y: "yes", 1: "yes", n: "no", 0: "no" }[key];
    if (answer) return target.id === "next" || choose(current, answer), true;
    const step = { arrowdown: 1, arrowup: -1 }[key];
    if (step) return stepTo(target.id === "next" ? current : fields[fields.indexOf(current) + step]), true;
  }
  if (key === "n" || key === "p") return leave(document.getElementById(key === "n" ? "next" : "previous")), true;
  if (outdated) return false;
  if (key === "e" && current.elements.span) return current.elements.span.focus(), true;
  if (key === "u" && current.elements.unsure) return choose(current, "unsure"), true;
  const { number } = current.elements;
  if (key === "backspace" && (justLeft || target !== number || !number.value)) return takeBack(), true;
  if (number) {
    if (target !== number && /^[\d.-]$/.test(key)) focusField(current);
    return false;
  }
  if (key === "delete") return current.elements.clear.click(), true;
  return key.length === 1 && typeChoice(key);
}

function onKey(event) {
  const isConverting = event.isComposing || event.keyCode === 229; // Safari ends a conversion with this alone
  if (event.ctrlKey || event.metaKey || event.altKey || isConverting || notes.includes(event.target)) return;
  // A key that is held down would answer question after question, or skip case after case.
  const isHeld = event.repeat && /^(.|Backspace|Enter)$/.test(event.key) && !event.target.matches("[name=span]");
  if (isHeld || isLeaving) return event.preventDefault();
  if (handles(event.key.normalize("NFKC").toLowerCase(), event.target)) event.preventDefault();
}

for (const field of fields) {
  const { number, clear } = field.elements;
  field.addEventListener("focusin", () => makeCurrent(field));
  // The second click of a double click may land on the next question, which has taken this one's place.
  for (const button of answerButtonsOf(field)) button.onclick = (event) => event.detail < 2 && choose(field, button.value);
  for (const button of field.querySelectorAll(".given button")) {
    button.onclick = (event) => {
      if (event.detail > 1) return;
      makeCurrent(field);
      give(field, button.value);
      moveOn();
    };
  }
  clear.onclick = () => {
    typed = "";
    give(field, "");
    focusField(field);
  };
  number?.addEventListener("input", () => {
    justLeft = undefined;
    noteUnsaved(field.dataset.key, number.value);
  });
  // Unlike "change", this also follows a number that is typed again after it was taken back.
  number?.addEventListener("blur", () => unsaved.has(field.dataset.key) && give(field, answerTo(field.dataset.key).trim()));
}
for (const [place, tab] of tabs.entries()) {
  tab.onclick = () => {
    focusField(fields[place]);
    showOutputOf(fields[place]);
  };
}
for (const note of notes) {
  let pause;
  note.addEventListener("input", () => {
    noteUnsaved(note.name, note.value);
    clearTimeout(pause);
    pause = setTimeout(save, 400);
  });
}
for (const link of document.querySelectorAll(".moves a, .all-cases a")) {
  link.onclick = (event) => {
    event.preventDefault();
    leave(link);
  };
}
document.addEventListener("keydown", onKey);
document.addEventListener("pointerdown", () => (justLeft = undefined));
addEventListener("beforeunload", (event) => !outdated && (unsaved.size || whyNotAdded()) && event.preventDefault());
document.querySelector("#changed button").onclick = () => location.reload();
// Meanwhile the case may have been answered in another tab, or a run may have changed it.
addEventListener("pageshow", (event) => {
  isLeaving = false;
  if (event.persisted) save();
});
addEventListener("focus", save);

showAnswers();
focusField(fields.find((field) => !field.dataset.answer) ?? fields[0]);
if (current.dataset.kind === "item") {
  // Where every item has its answer, N must move on and change none. A case that was begun goes on at its output.
  if (current.dataset.answer) document.getElementById("next").focus({ preventScroll: true });
  else if (current !== fields[0]) showOutputOf(current);
}
