// The list of cases: search, filters, order and paging. Only the cases in view become elements.
// The address holds the state, as in #cases?show=worse, and the controls and the list are both set from it.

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
const byId = new Intl.Collator(undefined, { numeric: true });
const bestGain = ({ values }) => Math.max(...values.map((value) => value.gain ?? -2));
const ORDERS = {
  // The cases come worst first, on all that decides. Only a narrower choice can order them otherwise.
  "": (one, other) => (chosen("criterion") || chosen("candidate") ? byGain(one.values[0], other.values[0]) : 0),
  best: (one, other) => bestGain(other) - bestGain(one),
  id: (one, other) => byId.compare(one.view.id, other.view.id),
  errors: (one, other) => chosenErrors(other.view).length - chosenErrors(one.view).length,
};
const control = (id) => document.getElementById(id);
const chosen = (id) => control(id).value;
const filters = [...control("filters").querySelectorAll("[name]")];
const list = control("case-list");
const searchTexts = new Map();
let found = [];
let listedState;

// Offers a filter where there are at least `fewest` choices, and says whether there are.
function offer(id, values, fewest = 2, nameOf = (value) => value) {
  const distinct = new Set(values.filter(Boolean));
  for (const value of distinct) control(id).add(new Option(nameOf(value), value));
  control(id).parentElement.hidden = distinct.size < fewest;
  return distinct.size >= fewest;
}

// Full-width and half-width forms match each other, as do upper and lower case.
function folded(text) {
  return text.normalize("NFKC").toLowerCase();
}

function wordsIn(node) {
  return node.nodeType === Node.TEXT_NODE ? node.data : Array.from(node.childNodes, wordsIn).join("\n");
}

// The words of the very elements that would show the case.
function searchText({ view, values }) {
  const key = JSON.stringify([view.id, chosen("criterion"), chosen("candidate")]);
  if (!searchTexts.has(key)) {
    searchTexts.set(key, folded([caseSummary(view, values, severalCandidates), caseBody(view, false)].map(wordsIn).join("\n")));
  }
  return searchTexts.get(key);
}

function byGain(one, other) {
  return Boolean(other.fails_rule) - Boolean(one.fails_rule) || (one.gain ?? 2) - (other.gain ?? 2);
}

// With no criterion chosen, those that decide the gate speak for the case.
function chosenValues(view) {
  const [criterion, candidate] = [chosen("criterion"), chosen("candidate")];
  return view.values
    .filter((value) => (criterion ? value.criterion === criterion : value.decides !== false))
    .filter((value) => !candidate || value.candidate === candidate)
    .sort(byGain);
}

function chosenErrors(view) {
  const [severity, candidate] = [chosen("severity"), chosen("candidate")];
  return errorsOf(view).filter((error) => (!severity || error.severity === severity) && (!candidate || error.system === candidate));
}

function isChosen(view) {
  const [task, kind, candidate] = [chosen("task"), chosen("kind"), chosen("candidate")];
  const showsKind = !kind || view.kinds?.some(([name, system]) => name === kind && (!candidate || system === candidate));
  return showsKind && (!task || view.task === task) && (!chosen("severity") || chosenErrors(view).length > 0);
}

function showMore() {
  const next = found.slice(list.childElementCount, list.childElementCount + PAGE);
  const cards = next.map(({ view, values }) => caseCard(view, values, severalCandidates));
  list.append(...cards);
  control("more").hidden = list.childElementCount === found.length;
  return cards[0];
}

function stateOfControls() {
  return new URLSearchParams(filters.filter((each) => each.value).map((each) => [each.name, each.value])).toString();
}

function listCases() {
  if (listedState === (listedState = stateOfControls())) return;
  const terms = folded(chosen("search")).split(/\s+/).filter(Boolean);
  found = cases
    .filter(isChosen)
    .map((view) => ({ view, values: chosenValues(view) }))
    .filter((each) => each.values.length > 0 && SHOWN[chosen("show")](each.values))
    .filter((each) => terms.every((term) => searchText(each).includes(term)))
    .sort(ORDERS[chosen("sort")]);
  control("found").textContent = words.found
    .replace("{found}", found.length.toLocaleString("en"))
    .replace("{total}", cases.length.toLocaleString("en"));
  list.replaceChildren();
  showMore()?.setAttribute("open", "");
}

function readAddress() {
  const state = new URLSearchParams(location.hash.split("?")[1]);
  for (const each of filters) {
    each.value = state.get(each.name) ?? "";
    if (each.selectedIndex < 0) each.value = "";
  }
  listCases();
}

function writeAddress(section, how) {
  const state = stateOfControls();
  try {
    history[how](null, "", `#${section}${state && "?"}${state}`);
  } catch {
    // A page in a sandboxed frame has no address of its own, and works without one.
  }
}

const allValues = cases.flatMap((view) => view.values);
const severalCandidates = offer("candidate", allValues.map((value) => value.candidate));
const usedSeverities = new Set(cases.flatMap(errorsOf).map((error) => error.severity));
offer("criterion", allValues.map((value) => value.criterion));
offer("task", cases.map((view) => view.task));
offer("kind", kinds, 1);
offer("severity", [...MILDEST_FIRST.toReversed(), ...usedSeverities].filter((each) => usedSeverities.has(each)), 1, severityName);
control("mark").parentElement.hidden = !cases.some((view) => view.outputs?.filter(([, text]) => typeof text === "string").length > 1);

control("filters").addEventListener("submit", (event) => event.preventDefault());
control("filters").addEventListener("input", ({ target }) => {
  if (target.id === "mark") return list.classList.toggle("unmarked", !target.checked);
  // Back undoes a choice, or a whole search, and not each letter of it.
  writeAddress("cases", target.id === "search" && location.hash.includes("search=") ? "replaceState" : "pushState");
  listCases();
});
for (const button of document.querySelectorAll("button[data-kind]")) {
  button.addEventListener("click", () => {
    control("kind").value = kinds[button.dataset.kind];
    control("kind").dispatchEvent(new Event("input", { bubbles: true }));
    control("kind").focus();
    control("cases").scrollIntoView();
  });
}
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.addEventListener("click", (event) => {
    if (!stateOfControls()) return;
    event.preventDefault();
    writeAddress(link.hash.slice(1), "pushState");
    control(link.hash.slice(1)).scrollIntoView();
  });
}
control("more").addEventListener("click", () => showMore().firstElementChild.focus());
for (const name of ["popstate", "pageshow"]) addEventListener(name, readAddress);
readAddress();
if (location.hash.includes("?")) control(location.hash.slice(1).split("?")[0])?.scrollIntoView();
