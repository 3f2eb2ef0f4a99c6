// The labelling page. Each answer is posted as soon as it is given, in the spreadsheet's own notation.
const fields = [...document.querySelectorAll(".field")];
const notes = [...document.querySelectorAll(".rater-note textarea")];
const statusLine = document.getElementById("status");
let saving = Promise.resolve(true);

// A note is stored with the answers that it is about.
function hasNoAnswer(note) {
  const about = note.closest(".outputs section") ?? document;
  return note.value.trim() && !fields.some((field) => about.contains(field) && field.dataset.answer);
}

async function post() {
  const { rater, ticket } = document.getElementById("answers").dataset;
  const answers = Object.fromEntries(fields.map(({ dataset }) => [dataset.key, dataset.answer]));
  for (const note of notes) answers[note.name] = note.value;
  const response = await fetch("/label", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ rater, ticket, answers }),
  }).catch(() => null);
  const saved = Boolean(response?.ok);
  statusLine.classList.toggle("bad", !saved);
  statusLine.textContent = saved ? statusLine.dataset.saved : response ? await response.text() : statusLine.dataset.unsaved;
  if (saved && notes.some(hasNoAnswer)) statusLine.textContent = statusLine.dataset.noteAlone;
  return saved;
}

function answer(field, value) {
  field.dataset.answer = value;
  statusLine.textContent = "";
  show(field);
  saving = saving.then(post); // one after another, so that the last answer is the one kept
}

function choose(field, value) {
  const keepsListed = field.dataset.kind === "errors" && listedErrors(field).length;
  if (!keepsListed) answer(field, value);
  (fields[fields.indexOf(field) + 1] ?? document.getElementById("next")).focus();
}

function listedErrors(field) {
  return field.dataset.answer.split("\n").filter((line) => line.includes("|"));
}

function addError(field) {
  const { span, issue_type, severity } = field.elements;
  const words = span.value.replace(/\s+/g, " ").trim();
  if (!words) return span.focus();
  answer(field, [...listedErrors(field), `${severity.value} | ${issue_type.value} | ${words}`].join("\n"));
  span.value = "";
  field.focus();
}

function errorItem(field, line, place) {
  const [severity, issueType, ...words] = line.split("|").map((part) => part.trim());
  const named = (value) => [...field.querySelectorAll("option")].find((each) => each.value === value)?.text ?? value;
  const item = document.createElement("li");
  const remove = Object.assign(document.createElement("button"), { type: "button" });
  remove.textContent = field.querySelector(".listed").dataset.remove;
  remove.onclick = () => {
    answer(field, listedErrors(field).toSpliced(place, 1).join("\n") || "none");
    field.focus();
  };
  item.append(`${named(severity)} · ${named(issueType)} · ${words.join("|")}`, remove);
  return item;
}

function show(field) {
  for (const button of field.querySelectorAll(".choices button")) {
    button.setAttribute("aria-pressed", button.value === field.dataset.answer);
    button.hidden = button.value === "none" && listedErrors(field).length > 0;
  }
  field.querySelector(".listed")?.replaceChildren(...listedErrors(field).map((line, at) => errorItem(field, line, at)));
}

async function leave(link) {
  if (!link) return;
  // Sent again on leaving: that retries a failed save, and confirms answers shown from an earlier round.
  const answered = fields.some((field) => field.dataset.answer);
  if (!answered || (await (saving = saving.then(post)))) location.href = link.href;
}

function choiceFor(field, key) {
  const values = [...field.querySelectorAll(".choices button")].map((button) => button.value);
  const meant = { 0: ["0", "10", "none"], t: ["tie"] }[key] ?? [key.toUpperCase()];
  return meant.find((value) => values.includes(value));
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || notes.includes(event.target)) return;
  const field = event.target.closest(".field");
  if (event.target.matches("input, select")) {
    if (event.key !== "Enter" || !field) return;
    if (field.dataset.kind === "errors") addError(field);
    else choose(field, event.target.value);
  } else if (event.key === "n" || event.key === "p") {
    leave(document.getElementById(event.key === "n" ? "next" : "previous"));
  } else if (event.key === "e" && field?.elements.span) {
    field.elements.span.focus();
  } else if (field && choiceFor(field, event.key)) {
    choose(field, choiceFor(field, event.key));
  } else {
    return;
  }
  event.preventDefault();
}

// Words selected in an output go to that output's form; words of the input, for an omission, to all.
function offerSelection(event) {
  const words = getSelection().toString();
  if (!words || !event.target.closest(".text")) return;
  const scope = event.target.closest(".outputs section") ?? document;
  for (const span of scope.querySelectorAll("[name=span]")) span.value = words;
}

for (const field of fields) {
  show(field);
  for (const button of field.querySelectorAll(".choices button")) button.onclick = () => choose(field, button.value);
  field.elements.add?.addEventListener("click", () => addError(field));
  field.querySelector("[type=number]")?.addEventListener("change", (event) => answer(field, event.target.value));
}
for (const note of notes) {
  let pause;
  note.addEventListener("input", () => {
    statusLine.textContent = "";
    clearTimeout(pause);
    pause = setTimeout(() => (saving = saving.then(post)), 400);
  });
}
for (const link of document.querySelectorAll("#next, #previous")) {
  link.onclick = (event) => {
    event.preventDefault();
    leave(link);
  };
}
document.addEventListener("keydown", onKey);
document.addEventListener("mouseup", offerSelection);
fields.find((field) => !field.dataset.answer)?.focus({ preventScroll: true });
