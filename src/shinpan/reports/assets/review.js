// The labelling page: its fields, its keys, and moving between cases.
const fields = [...document.querySelectorAll(".field")];
const notes = [...document.querySelectorAll(".rater-note textarea")];
let current; // the field that keys go to
let typed = ""; // the keys so far of a number that may go on, as 1 may to 10

const choicesOf = (field) => [...field.querySelectorAll(".choices button")];

function makeCurrent(field) {
  if (field !== current) typed = "";
  current = field;
  for (const each of fields) each.classList.toggle("current", each === field);
}

function focusField(field, options) {
  makeCurrent(field);
  (field.elements.number ?? field).focus(options);
  field.elements.number?.select();
}

function moveOn() {
  const next = fields[fields.indexOf(current) + 1];
  typed = "";
  if (next) focusField(next);
  else document.getElementById("next").focus();
  return next;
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
  if (!errorLines(field).length) give(field, value);
  moveOn();
}

function showAnswers() {
  for (const field of fields) {
    const { key, kind } = field.dataset;
    const hasErrors = errorLines(field).length > 0;
    field.dataset.answer = answerTo(key);
    for (const button of choicesOf(field)) {
      button.setAttribute("aria-pressed", button.value === answerTo(key));
      button.hidden = hasErrors;
    }
    field.elements.clear.disabled = !answerTo(key) || hasErrors;
    if (field.elements.number && field.elements.number.value !== answerTo(key)) field.elements.number.value = answerTo(key);
    if (kind === "errors") showErrorList(field);
  }
  for (const note of notes.filter((each) => each.value.trim() !== answerTo(each.name).trim())) note.value = answerTo(note.name);
  showErrorMarks();
  showStatus();
}

async function leave(link) {
  if (link && (await isSafeToLeave())) location.href = link.href;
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
  if (key === "n" || key === "p") return leave(document.getElementById(key === "n" ? "next" : "previous")), true;
  if (key === "e" && current.elements.span) return current.elements.span.focus(), true;
  if (current.elements.number) {
    if (target !== current.elements.number && /^[\d.-]$|^backspace$/.test(key)) focusField(current);
    return false;
  }
  if (key === "backspace" || key === "delete") return current.elements.clear.click(), true;
  return key.length === 1 && typeChoice(key);
}

function onKey(event) {
  const isConverting = event.isComposing || event.keyCode === 229; // Safari ends a conversion with this alone
  if (event.ctrlKey || event.metaKey || event.altKey || isConverting || notes.includes(event.target)) return;
  if (handles(event.key.normalize("NFKC").toLowerCase(), event.target)) event.preventDefault();
}

for (const field of fields) {
  const { number, clear } = field.elements;
  field.addEventListener("focusin", () => makeCurrent(field));
  for (const button of choicesOf(field)) button.onclick = () => choose(field, button.value);
  clear.onclick = () => {
    typed = "";
    give(field, "");
    focusField(field);
  };
  number?.addEventListener("input", () => noteUnsaved(field.dataset.key, number.value));
  number?.addEventListener("change", () => give(field, number.value.trim()));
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
addEventListener("beforeunload", (event) => (unsaved.size || hasUnaddedError()) && event.preventDefault());
// The case may have been answered meanwhile, in another tab or after Back.
addEventListener("pageshow", (event) => event.persisted && save());
addEventListener("focus", () => unsaved.size || save());

showAnswers();
for (const chat of document.querySelectorAll(".chat")) chat.scrollTop = chat.scrollHeight;
focusField(fields.find((field) => !field.dataset.answer) ?? fields[0], { preventScroll: true });
