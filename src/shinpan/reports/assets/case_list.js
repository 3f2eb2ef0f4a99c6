// The list of cases: search, filters and paging. Only the cases in view become elements.

const PAGE = 20;
const SHOWN = {
  "": () => true,
  rule: (values) => values.some((value) => value.fails_rule),
  worse: (values) => values.some((value) => value.gain < 0),
  better: (values) => values.some((value) => value.gain > 0),
  same: (values) => values.every((value) => value.gain === 0),
  doubt: (values) => values.some((value) => value.doubt),
  missing: (values) => values.some((value) => value.gain === undefined),
};
const control = (id) => document.getElementById(id);
const list = control("case-list");
const searchTexts = new Map();
let found = [];

// Offers a filter where there is a choice to make, and says whether there is.
function offer(id, names) {
  const distinct = new Set(names.filter(Boolean));
  for (const name of distinct) control(id).add(new Option(name, name));
  control(id).parentElement.hidden = distinct.size < 2;
  return distinct.size > 1;
}

// Full-width and half-width forms match each other, as do upper and lower case.
function folded(text) {
  return text.normalize("NFKC").toLowerCase();
}

function stringsIn(value) {
  if (typeof value === "string") return [value];
  return value && typeof value === "object" ? Object.values(value).flatMap(stringsIn) : [];
}

function searchText(view) {
  if (!searchTexts.has(view)) searchTexts.set(view, folded(stringsIn(view).join("\n")));
  return searchTexts.get(view);
}

function byGain(one, other) {
  return Boolean(other.fails_rule) - Boolean(one.fails_rule) || (one.gain ?? 2) - (other.gain ?? 2);
}

// With no criterion chosen, those that decide the gate speak for the case.
function chosenValues(view) {
  const [criterion, candidate] = [control("criterion").value, control("candidate").value];
  return view.values
    .filter((value) => (criterion ? value.criterion === criterion : value.decides !== false))
    .filter((value) => !candidate || value.candidate === candidate)
    .sort(byGain);
}

function showsKind(view) {
  const [kind, candidate] = [control("kind").value, control("candidate").value];
  return !kind || view.kinds?.some(([name, system]) => name === kind && (!candidate || system === candidate));
}

function showMore() {
  const next = found.slice(list.childElementCount, list.childElementCount + PAGE);
  const cards = next.map(({ view, values }) => caseCard(view, values, severalCandidates));
  list.append(...cards);
  control("more").hidden = list.childElementCount === found.length;
  return cards[0];
}

function filterCases() {
  const terms = folded(control("search").value).split(/\s+/).filter(Boolean);
  const [task, shown] = [control("task").value, SHOWN[control("show").value]];
  found = cases
    .filter(showsKind)
    .filter((view) => (!task || view.task === task) && terms.every((term) => searchText(view).includes(term)))
    .map((view) => ({ view, values: chosenValues(view) }))
    .filter(({ values }) => values.length > 0 && shown(values))
    .sort((one, other) => byGain(one.values[0], other.values[0]));
  control("found").textContent = words.found
    .replace("{found}", found.length.toLocaleString("en"))
    .replace("{total}", cases.length.toLocaleString("en"));
  list.replaceChildren();
  showMore()?.setAttribute("open", "");
}

const allValues = cases.flatMap((view) => view.values);
const severalCandidates = offer("candidate", allValues.map((value) => value.candidate));
offer("criterion", allValues.map((value) => value.criterion));
offer("task", cases.map((view) => view.task));
offer("kind", kinds);
control("kind").parentElement.hidden = kinds.length === 0;
for (const button of document.querySelectorAll("button[data-kind]")) {
  button.addEventListener("click", () => {
    control("kind").value = kinds[button.dataset.kind];
    filterCases();
    control("kind").focus();
    control("cases").scrollIntoView();
  });
}
control("mark").parentElement.hidden = !cases.some((view) => view.outputs?.filter(([, text]) => typeof text === "string").length > 1);

control("filters").addEventListener("input", ({ target }) => {
  if (target.id === "mark") list.classList.toggle("unmarked", !target.checked);
  else filterCases();
});
control("more").addEventListener("click", () => showMore().firstElementChild.focus());
filterCases();
