// "I disagree", in the app: a person's own answer about one output, which is saved as a label.

const drafts = new Map(); // open forms, which keep what was typed while other cases are read

function keptRater(name) {
  try {
    if (name) localStorage.disagreeingRater = name;
    return localStorage.disagreeingRater ?? "";
  } catch {
    return "";
  }
}

function labelled(text, input) {
  return element("label", "", element("span", "", text), input);
}

function selection(name, choices) {
  return withProperties(element("select", "", choices.map(([value, text]) => new Option(text, value))), { name });
}

function radioButtons(choices, name = "answer", ariaLabel = words.your_answer, given = undefined) {
  const buttons = choices.map(([value, text]) => element("label", "", withProperties(element("input"), { type: "radio", name, value, required: true, checked: value === given }), text));
  return withProperties(element("div", "choice", buttons), { role: "radiogroup", ariaLabel });
}

function verdictChoices(system) {
  return [["baseline", say("is_better", { system: baseline })], ["tie", words.tie], ["candidate", say("is_better", { system })]];
}

function errorRows(details) {
  const [rows, none] = [element("div", "error-rows"), element("p", "note", words.no_errors)];
  const add = button("quiet", words.add_error, () => {
    const span = withProperties(element("input"), { name: "span", required: true, ariaLabel: words.span, placeholder: words.span });
    const kinds = [["severity", details.severities], ["issue_type", details.issue_types]].map(([name, choices]) => withProperties(selection(name, choices), { ariaLabel: words[name] }));
    const row = element("div", "error-row", kinds, span, button("quiet", words.remove, () => row.remove()));
    rows.append(row);
    kinds[0].focus();
  });
  return element("div", "", rows, none, add);
}

// The items that are the judge's to answer, in the case's order. `judged` is "y" or "n" by most of its answers.
function judgedItems({ view }, criterion, { system, trial }) {
  const table = view.parts?.find((each) => each.criterion === criterion && each.kind === "items");
  const rows = (table?.rows ?? []).filter((row) => !row.is_check).sort((one, other) => one.number - other.number);
  return rows.map(({ number, text, answers }) => {
    const own = (answers[system] ?? []).filter((_, at) => table.judgments[system][at][0] === trial);
    const lead = own.reduce((sum, [state]) => sum + (state === "met") - (state === "unmet"), 0);
    return { number, text, judged: lead > 0 ? "y" : lead < 0 ? "n" : undefined };
  });
}

function itemAnswers(items) {
  const rows = items.map(({ number, text, judged }) => {
    const choice = radioButtons([["y", words.is_met], ["n", words.is_unmet]], `item ${number}`, text, judged);
    const row = element("div", "", element("p", "", element("small", "", `${number}. `), element("bdi", "", text)), choice);
    choice.onchange = ({ target }) => row.classList.toggle("flipped", target.value !== judged);
    return row;
  });
  return element("div", "item-answers", element("p", "note", words.flip), rows);
}

function answerControl({ criterion, kind, scale: [low, high], is_whole }, details, subject) {
  if (kind === "checklist") return itemAnswers(judgedItems(details, criterion, subject));
  if (kind === "verdict") return radioButtons(verdictChoices(subject.system));
  if (kind === "errors") return errorRows(details);
  if (is_whole && high - low <= 10) return radioButtons(Array.from({ length: high - low + 1 }, (_, at) => Array(2).fill(String(low + at))));
  return withProperties(element("input"), { name: "answer", type: "number", min: low, max: high, step: is_whole ? 1 : "any", required: true, ariaLabel: words.your_answer, placeholder: `${low}–${high}` });
}

function answerIn(sheet, { kind }) {
  if (kind === "checklist") return Array.from(sheet.querySelectorAll(".item-answers :checked"), (each) => each.value).join("");
  if (kind !== "errors") return sheet.elements.answer.value;
  const lines = Array.from(sheet.querySelectorAll(".error-row"), (row) => Array.from(row.querySelectorAll("[name]"), (each) => each.value).join(" | "));
  return lines.join("\n") || "none";
}

function answerText({ criterion, answer, system, trial }, details) {
  const question = details.questions.find((each) => each.criterion === criterion);
  if (question?.kind === "checklist") {
    const items = judgedItems(details, criterion, { system, trial });
    const flipped = items.flatMap(({ number, text, judged }, at) => (/[yn]/.test(answer[at] ?? "") && answer[at] !== judged ? [`\n${number}. ${text}: ${answer[at] === "y" ? words.is_met : words.is_unmet}`] : []));
    return `${question.title}: ${flipped.join("") || words.as_judged}`;
  }
  const known = question?.kind === "verdict" ? verdictChoices(system) : [["none", words.no_errors], ...details.severities, ...details.issue_types];
  const inWords = (text) => new Map(known).get(text) ?? text;
  const lines = answer.split("\n").map((line) => line.split(" | ").map((text, at) => (at < 2 ? inWords(text) : text)).join(" · "));
  return `${question?.title ?? criterion}: ${lines.join("\n")}`;
}

// Says how it went beside the control that was used. The screen changes only once the server has the label.
async function postLabel(details, label, status, onSaved) {
  withProperties(status, { className: "status", textContent: words.saving });
  try {
    const saved = await askServer("disagree", {}, { seen: details.seen, label });
    onSaved?.();
    if (opened?.id !== label.id || !opened.details) return;
    opened.details.disagreements = saved;
    opened.status = { system: label.system, trial: label.trial, text: label.answer ? words.saved : words.taken_back };
    drawCase();
  } catch (error) {
    withProperties(status, { className: "status bad", textContent: say("not_saved", { why: error.message }) });
  }
}

function disagreeForm(details, questions, subject, close) {
  const asked = selection("criterion", questions.map((each, at) => [at, each.title]));
  const answer = element("div", "answer");
  const note = withProperties(element("textarea"), { name: "note", rows: 2, dir: "auto" });
  const rater = withProperties(element("input"), { name: "rater", required: true, value: keptRater() });
  const status = withProperties(element("p", "status"), { role: "status" });
  const buttons = element("p", "buttons", element("button", "primary", words.save), button("quiet", words.cancel, close));
  const sheet = element("form", "disagree", labelled(words.criterion, asked), answer, labelled(words.note, note), labelled(words.rater, rater), buttons, status, element("p", "note", words.chosen));
  asked.onchange = () => answer.replaceChildren(element("span", "", words.your_answer), answerControl(questions[asked.value], details, subject));
  asked.onchange();
  sheet.oninput = () => (sheet.dataset.typed = "");
  sheet.onsubmit = (event) => {
    event.preventDefault();
    keptRater(rater.value);
    const question = questions[asked.value];
    const label = { ...subject, criterion: question.criterion, answer: answerIn(sheet, question), rater: rater.value, note: note.value };
    postLabel(details, label, status, close);
  };
  return sheet;
}

function savedLine(label, details) {
  const status = withProperties(element("p", "status"), { role: "status" });
  const takeBack = button("quiet", words.take_back, () => postLabel(details, { ...label, answer: "", note: "" }, status));
  const said = element("p", "", element("b", "", answerText(label, details)), element("small", "", ` · ${label.rater}`), " ", takeBack);
  return element("div", "remark own", said, label.note && element("p", "", label.note), status);
}

function disagreeBlock(details, system, trial) {
  const { view } = details;
  const hasOutput = (name) => name !== PREVIOUS && outputOf(view, name, trial) && !outputOf(view, name, trial).failure;
  const questions = details.questions.filter(({ kind }) => kind !== "verdict" || (system !== baseline && hasOutput(baseline)));
  if (!hasOutput(system) || !questions.length) return null;
  const key = JSON.stringify([view.id, system, trial]);
  const start = button("quiet start", words.disagree, () => {
    const sheet = disagreeForm(details, questions, { id: view.id, system, trial }, () => {
      drafts.delete(key);
      sheet.previousElementSibling?.removeAttribute("hidden");
      sheet.previousElementSibling?.focus();
      sheet.remove();
    });
    drafts.set(key, withProperties(sheet, { details }));
    start.hidden = true;
    start.after(sheet);
    sheet.querySelector(questions.length > 1 ? "select" : ".answer :is(input, button)").focus();
  });
  start.hidden = drafts.has(key);
  const isOwn = (each) => each?.system === system && each.trial === trial;
  const status = isOwn(opened.status) && withProperties(element("p", "status good", opened.status.text), { role: "status" });
  return element("div", "disagreements", details.disagreements.filter(isOwn).map((label) => savedLine(label, details)), status, start, drafts.get(key));
}

function hasUnsavedText() {
  return [...drafts.values()].some((sheet) => "typed" in sheet.dataset);
}

addEventListener("beforeunload", (event) => hasUnsavedText() && event.preventDefault());
