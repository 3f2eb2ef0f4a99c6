// The grid of cases: its filters, its order and its rows. Only the rows in view become elements.

const PAGE = 50;
const CELL_CHARACTERS = 800; // more than a cell's few lines can hold
const NARROWEST_COLUMN = 210; // pixels, under which the systems are stacked
const PREVIOUS = ""; // stands for a lone system's previous run among the systems
const columns = [...(settings.previousRun ? [PREVIOUS] : []), ...settings.systems];
const form = control("filters");
const chosen = (name) => form.elements.namedItem(name).value; // `elements.item` is a method
const list = control("case-list");
let found = [];
let drawn = []; // the views that have rows
let rowCount = PAGE;

// Each is given a case's chosen values, and those of them that decide.
const hasMoved = (values) => values.some((value) => value.move);
const SHOWN = {
  "": () => true,
  changed: hasMoved,
  worse: (_, deciding) => deciding.some((value) => value.move < 0),
  // As in the JSON, a case that has lost anything since the previous run counts as worse.
  better: (_, deciding) => deciding.some((value) => value.move > 0) && !(settings.previousRun && SHOWN.worse(_, deciding)),
  same: (values) => values.length > 0 && values.every((value) => value.move === 0),
  rule: (values) => values.some((value) => value.fails_rule),
  doubt: (_, deciding) => deciding.some((value) => value.doubt),
  missing: (values) => values.some((value) => value.gain === undefined),
};
const byId = new Intl.Collator(undefined, { numeric: true });
const highest = (numbers) => Math.max(-Infinity, ...numbers.map((number) => number ?? -Infinity));
const measured = (name) => (each) => highest(chosenOutputs(each.view).map((output) => output.measures?.[name]?.[1]));
// The largest comes first.
const SORT_KEYS = {
  "": ({ deciding }) => highest(deciding.map((value) => (value.fails_rule ? 2 : 0) - (value.gain ?? 2))),
  best: ({ deciding }) => highest(deciding.map((value) => value.gain)) + 3 * (settings.previousRun ? deciding.filter((value) => value.move > 0).length : 0),
  errors: ({ view }) => chosenErrors(view).length,
  latency: measured("latency"),
  cost: measured("cost"),
  length: ({ view }) => highest(chosenOutputs(view).map((output) => answerOf(output).length)),
};
let filter = {}; // the controls' values, which are slow to read for every case

function chosenOutputs({ outputs = [] }) {
  return outputs.filter(({ system }) => (filter.candidate ? system === filter.candidate : system !== baseline || !settings.isPaired));
}

function chosenErrors(view) {
  return errorsOf(view).filter((error) => (!filter.severity || error.severity === filter.severity) && (!filter.candidate || error.system === filter.candidate));
}

// A system's score on the chosen criterion or, since a histogram counts each trial, that of each.
function scoresOf(view, values, system) {
  const own = view.remarks.filter((remark) => remark.system === system && remark.criterion === criteria.get(filter.criterion) && "score" in remark);
  const byTrial = (view.trials ?? []).map(([trial]) => own.filter((remark) => (remark.trial ?? 0) === trial)).filter((each) => each.length);
  if (byTrial.length) return byTrial.map((each) => each.reduce((sum, remark) => sum + remark.score, 0) / each.length);
  return values.filter((value) => !value.is_verdict).map((value) => (value.candidate === system ? value.after : system === baseline && value.before)?.[1]);
}

// Whether a case is counted in the chosen bar of a histogram, which is the nearest to its score.
function isInBar(view, values) {
  const bins = settings.bins.find(([criterion, scores]) => criterion === filter.criterion && scores.length > 1)?.[1];
  const half = bins ? (bins[1] - bins[0]) / 2 : 1e-6;
  return scoresOf(view, values, filter.of).some((score) => typeof score === "number" && score >= filter.score - half - 1e-9 && score < +filter.score + half - 1e-9);
}

function narrowed(view) {
  const { criterion, candidate, task, origin, kind, severity, score } = filter;
  if (origin && Boolean(view.is_own) !== (origin === "own")) return [];
  if ((task && view.task !== task) || (severity && !chosenErrors(view).length) || !hasChosenParts(view)) return [];
  if (kind && !view.kinds?.some(([name, system]) => name === kind && (!candidate || system === candidate))) return [];
  const values = view.values.filter((value) => (!criterion || value.criterion === criterion) && (!candidate || value.candidate === candidate));
  if (((criterion || candidate) && !values.length) || (score && !isInBar(view, values))) return [];
  return [{ view, values, deciding: criterion ? values : values.filter((value) => value.decides !== false) }];
}

function sorted(entries) {
  if (filter.sort === "id") return entries.sort((one, other) => byId.compare(one.view.id, other.view.id));
  // The cases come worst first, on all that decides. Only a narrower choice can order them otherwise.
  if (!filter.sort && !filter.criterion && !filter.candidate) return entries;
  for (const each of entries) each.key = SORT_KEYS[filter.sort](each);
  return entries.sort((one, other) => (one.key === other.key ? 0 : other.key - one.key));
}

// The cases that the lists of choices leave, in order. They are kept, so that a key of a search only reads texts.
let narrowing;
function narrowedCases() {
  const key = JSON.stringify([partsRead, { ...filter, search: "", show: "" }]);
  if (narrowing?.key !== key) {
    const entries = sorted(cases.flatMap(narrowed));
    for (const each of entries) each.shownBy = Object.keys(SHOWN).filter((name) => SHOWN[name](each.values, each.deciding));
    narrowing = { key, entries };
  }
  return narrowing.entries;
}

function listCases() {
  filter = Object.fromEntries([["show", ""], ...new FormData(form)]);
  const terms = folded(filter.search).split(/\s+/).filter(Boolean);
  const totals = {};
  found = [];
  for (const { view, shownBy } of narrowedCases()) {
    if (!terms.every((term) => view.searchText.includes(term))) continue;
    for (const name of shownBy) totals[name] = (totals[name] ?? 0) + 1;
    if (shownBy.includes(filter.show)) found.push(view);
  }
  for (const input of form.elements.show) {
    const isOffered = input.value === "changed" && (settings.previousRun || (baseline !== null && settings.isPaired && criteria.size));
    input.nextElementSibling.textContent = (totals[input.value] ?? 0).toLocaleString("en");
    // One that has been offered stays, so that the controls do not move under the pointer.
    if (totals[input.value] || isOffered || input.checked) input.parentElement.hidden = false;
  }
  const counts = { found: found.length, read: cases.length, total: settings.total, why: whyUnread };
  const state = whyUnread ? "unread" : cases.length < settings.total ? "reading" : "found";
  const bar = filter.score && ` · ${say("scored", { system: filter.of, score: filter.score })}`;
  control("found").textContent = say(state, counts) + (bar || partsNote());
  form.elements.of.parentElement.hidden = settings.systems.length < 2 || !PART_FILTERS.some((name) => filter[name]);
  control("clear").hidden = !Object.entries(filter).some(([name, value]) => value && name !== "sort");
  drawRows();
}

function drawRows(isWhole = false) {
  const wanted = isWhole ? found : found.slice(0, rowCount);
  const kept = isWhole ? 0 : [...drawn, null].findIndex((view, at) => view !== wanted[at]);
  const focused = document.activeElement.closest("#case-list .case");
  while (list.childElementCount > kept) list.lastChild.remove();
  for (const row of list.children) row.querySelector(".case-id").href = caseAddress(row.dataset.id);
  for (const view of wanted.slice(kept)) list.append(caseRow(view, isWhole));
  drawn = isWhole ? [] : wanted;
  if (focused && !focused.isConnected) focusRow(wanted.findIndex((view) => view.id === focused.dataset.id), false);
  if (!wanted.length) list.append(element("tr", "", withProperties(element("td", "none", words.none_found), { colSpan: columns.length + 1 })));
  control("more").hidden = wanted.length === found.length;
}

function showRows(count) {
  rowCount = Math.max(rowCount, Math.ceil(count / PAGE) * PAGE);
  drawRows();
}

function systemName(system) {
  const role = system === PREVIOUS ? words.previous_run : system === baseline && words.baseline;
  return [element("bdi", "", system === PREVIOUS ? settings.previousRun : system), role && element("small", "role", role)];
}

function link(className, text, address) {
  return withProperties(element("a", className, text), { href: address });
}

function filterLink(className, text, filters) {
  return link(className, text, `#cases?${new URLSearchParams(filters)}`);
}

// What an agent said last, or the whole of any other output.
function answerOf({ text, turns }) {
  if (!turns) return text ?? "";
  const last = turns.findLast((turn) => turn.role === "assistant");
  return last?.text || (last?.calls ?? []).map((call) => `${call.tool}(${call.arguments ?? ""})`).join("\n");
}

// A system's output in this trial. The previous run has only the one.
function outputOf(view, system, trial) {
  return system === PREVIOUS ? view.previous : view.outputs?.find((each) => each.system === system && (each.trial ?? 0) === trial);
}

function systemsIn(view) {
  const named = new Set([...(view.outputs ?? []), ...view.remarks].map((each) => each.system));
  return columns.filter((system) => (system === PREVIOUS ? view.previous : named.has(system) || view.values.some((value) => value.candidate === system)));
}

// Each of a system's figures in a case, by criterion. A baseline's are in its rivals' values.
function figuresOf(view, system) {
  const own = view.values.filter((value) => value.candidate === system).map((value) => ({ ...value, figure: value.after }));
  if (own.length || (system !== baseline && system !== PREVIOUS)) return own;
  const before = new Map(view.values.filter((value) => value.before).map((value) => [value.criterion, value.before]));
  return Array.from(before, ([criterion, figure]) => ({ criterion, figure }));
}

function scoreChip({ criterion, figure: [text, number], move, gain, fails_rule }) {
  const isLowest = move === undefined && gain === -1;
  const tone = number === null ? "doubt" : fails_rule || move < 0 || isLowest ? "bad" : move > 0 ? "good" : "plain";
  const chip = element("span", `score ${tone}`, element("bdi", "", criteria.get(criterion) ?? criterion), " ", element("b", "", text));
  if (move) chip.dataset.move = move < 0 ? "▼" : "▲";
  return chip;
}

function scoreLine(view, system, output) {
  const own = Array.from(measures).filter(([name]) => output?.measures?.[name]);
  // A latency and a cost are known by their units.
  const amounts = own.map(([name, title]) => {
    const label = name !== "latency" && name !== "cost" && `${title} `;
    return withProperties(element("span", name === "output_tokens" ? "measure further" : "measure", label, output.measures[name][0]), { title });
  });
  return element("p", "scores", (view ? figuresOf(view, system) : []).map(scoreChip), amounts);
}

function trialTag(view, [trial, fault, fails]) {
  return element("span", `badge ${fails ? "bad" : fault ? "doubt" : "plain"}`, say("trial", { trial: trial + 1, total: view.trials.length }), fault && `: ${fault}`);
}

function caseBadges(view) {
  const doubts = new Set(view.values.map((value) => value.doubt).filter(Boolean));
  return [
    view.is_own && filterLink("badge plain", words.own_case, { origin: "own" }),
    view.task && filterLink("case-task", view.task, { task: view.task }),
    expectedClasses(view),
    view.values.some((value) => value.fails_rule) && filterLink("badge bad", words.fails_rule, { show: "rule" }),
    (view.kinds ?? []).map(([kind, system]) => filterLink("badge bad", `${system}: ${kind}`, { kind })),
    Array.from(doubts, (doubt) => filterLink("badge doubt", doubt, { show: "doubt" })),
  ];
}

// Candidates are marked against the first column, and that against its only rival.
function rivalOf(view, system, trial) {
  const systems = systemsIn(view);
  return outputOf(view, system !== systems[0] ? systems[0] : systems.length === 2 ? systems[1] : null, trial);
}

// The reason of the judgment that was hardest on a system, where it did badly. `told` criteria have their own line.
function harshestReason(view, system, trial, told) {
  const isBad = view.values.some((value) => value.candidate === system && (value.fails_rule || (value.move ?? value.gain) < 0));
  const own = view.remarks.filter((remark) => (remark.trial ?? 0) === trial && remark.reason && !told.includes(remark.criterion) && (remark.system === system || (remark.shown?.includes(system) && !remark.system)));
  const [worst] = isBad ? own.sort((one, other) => (one.worth ?? 0.5) - (other.worth ?? 0.5)) : [];
  if (!worst) return null;
  const text = worst.errors?.map((error) => `${error.issue_type}: ${error.reason || error.span}`).join(" / ") ?? worst.reason;
  if (worst.claims) return element("p", "reason", `${words.unsupported}: `, element("bdi", "", text));
  return element("p", "reason", worst.shown && element("small", "", `${lettersOf(worst.shown)} · `), element("bdi", "", text));
}

function lettersOf(shown) {
  return shown.map((system, at) => `${String.fromCharCode(65 + at)} = ${system}`).join(", ");
}

// Differences take long to find, so a row gets them only when it comes into view.
const unmarked = new WeakMap();
const marker = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    marker.unobserve(target);
    setTimeout(() => target.isConnected && target.replaceChildren(...markedNodes(target.textContent, unmarked.get(target)())));
  }
});

function outputCell(view, system, isWhole) {
  const worst = view.trials?.[0];
  const output = outputOf(view, system, worst?.[0] ?? 0) ?? outputOf(view, system, 0);
  const trial = output?.trial ?? 0;
  const shortened = (each) => (isWhole ? answerOf(each) : answerOf(each).slice(0, CELL_CHARACTERS));
  const text = output && withProperties(element("p", "output"), { dir: "auto" });
  if (output?.failure) text.append(element("b", "failure", `${words.failed}: `), output.failure);
  else if (output && !answerOf(output).trim()) text.append(element("i", "", words.empty));
  else if (output) {
    text.append(shortened(output));
    const other = rivalOf(view, system, trial);
    const rival = other && answerOf(other).trim() && other;
    const errors = output.turns ? [] : errorStretches(view, `output ${trial} ${system}`).filter((each) => each.end <= CELL_CHARACTERS);
    unmarked.set(text, () => [...(rival ? differences(shortened(output), shortened(rival)) : []), ...errors]);
    if (!isWhole && (rival || errors.length)) marker.observe(text);
  }
  const scores = scoreLine(view, system, output);
  if (output && worst && system !== PREVIOUS) scores.append(trialTag(view, system !== baseline && trial === worst[0] ? worst : [trial]));
  const parts = partLines(view, system, trial);
  const reason = harshestReason(view, system, trial, parts.map((each) => each.criterion));
  const cell = element("td", "", element("p", "system", systemName(system)), text, scores, parts.map((each) => each.node), reason);
  cell.dataset.system = system;
  return cell;
}

function caseRow(view, isWhole) {
  const id = link("case-id", view.id, caseAddress(view.id));
  // Conversations often begin alike, so the last question stands for one.
  const asked = view.turns?.findLast((turn) => turn.role === "user")?.text ?? view.input;
  const start = asked && withProperties(element("p", "case-start", isWhole ? asked : asked.slice(0, CELL_CHARACTERS / 2)), { dir: "auto" });
  const head = withProperties(element("th", "", element("p", "case-name", id, caseBadges(view)), start), { scope: "row" });
  const row = element("tr", "case", head, (settings.isPaired ? columns : systemsIn(view)).map((system) => outputCell(view, system, isWhole)));
  row.dataset.id = view.id;
  return row;
}

function layOutGrid() {
  const room = control("cases").clientWidth / control("grid").tHead.rows[0].cells.length;
  if (room) control("grid").classList.toggle("stacked", room < NARROWEST_COLUMN);
}

// Unpaired cases have one output each, so they share a column.
function drawHeadings() {
  const titles = [words.case, ...(settings.isPaired ? columns.map(systemName) : [words.output])];
  control("grid").tHead.append(element("tr", "", titles.map((title) => withProperties(element("th", "", title), { scope: "col" }))));
  control("grid").classList.add(!settings.isPaired ? "unpaired" : columns.length > 3 ? "many" : "few");
  control("mark").parentElement.hidden = columns.length < 2 || !settings.isPaired || !cases.some((view) => view.outputs);
  layOutGrid();
}
