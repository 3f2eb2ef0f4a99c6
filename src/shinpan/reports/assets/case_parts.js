// The parts of a case's scores: a checklist's items, the fields that differ, and the class.

const PART_FILTERS = ["item", "field", "invented", "expected", "given"];
const STANDING_TONES = { lost: "bad", missed: "bad", split: "doubt", unanswered: "doubt", gained: "good" };

// Options are made here, since markup would change a name that has a line break in it.
function offerParts() {
  for (const name of PART_FILTERS) {
    form.elements.namedItem(name).append(...settings.parts[name].map(([value, text]) => new Option(text, value)));
    form.elements.namedItem(name).parentElement.hidden = !settings.parts[name].length;
  }
  form.elements.of.append(...settings.systems.map((system) => new Option(system, system)));
  if (baseline !== null && settings.isPaired) form.elements.of.options[0].text = words.any_candidate;
}

// Whether a case is counted in the chosen item, field or cell. With no system chosen, any candidate's counts.
function hasChosenParts({ marks = [] }) {
  const chosenSystem = filter.of || filter.candidate;
  const isOfSystem = (system) => (chosenSystem ? system === chosenSystem : system !== baseline || !settings.isPaired);
  const has = (kind, given) =>
    !(filter[kind] || given) ||
    marks.some(([criterion, system, own, name, said]) => own === kind && isOfSystem(system) && [[filter.criterion, criterion], [filter[kind], name], [given, said]].every(([wanted, value]) => !wanted || wanted === value));
  return has("item") && has("field") && has("invented") && has("expected", filter.given);
}

// A cell of the matrix counts a share of such a case, so its list may be the longer.
function partsNote() {
  return (filter.given || filter.field || filter.invented) && found.some((view) => view.trials) ? ` · ${words.in_any_trial}` : "";
}

const stateWord = (state) => words[`is_${state}`];
const toneOf = (isKept) => (isKept ? "good" : isKept === false ? "bad" : "doubt");

function judgmentName(view, [trial, judge]) {
  return [view.trials && say("trial_number", { trial: trial + 1 }), judge].filter(Boolean).join(" · ");
}

// A system's answers on one part. Those that say the same are one, with the names of all that gave it.
function answersOn(view, table, row, system) {
  const same = new Map();
  (row.answers[system] ?? []).forEach(([state, isKept, text = "", isUnverified], at) => {
    const key = JSON.stringify([state, text]);
    if (!same.has(key)) same.set(key, { state, isKept, text, isUnverified, by: [] });
    same.get(key).by.push(judgmentName(view, table.judgments[system][at]));
  });
  const rank = ({ isKept }) => (isKept === false ? 0 : isKept ? 2 : 1);
  return [...same.values()].sort((one, other) => rank(one) - rank(other));
}

// One part that went wrong, in a line.
function faultText(kind, row, { state, text }) {
  if (kind === "items") return row.text;
  const given = text || stateWord(state);
  if (kind === "class") return state === "no_class" && text ? `${stateWord(state)} (${text})` : given;
  return `${row.text}: ${given} (${row.expected === undefined ? words.not_expected : say("expecting", { value: row.expected })})`;
}

function partWords(view) {
  const answers = (row) => Object.values(row.answers).flatMap((own) => own.map(([, , text]) => text));
  return (view.parts ?? []).flatMap(({ rows }) => rows.flatMap((row) => [row.text, row.expected, ...answers(row)]));
}

// What a case expects, under its id in the grid.
function expectedClasses(view) {
  const tables = (view.parts ?? []).filter(({ kind }) => kind === "class");
  return tables.map(({ criterion, rows: [{ text }] }) => filterLink("badge plain", `${words.expected}: ${text}`, { criterion, expected: text }));
}

// A cell's line for each criterion with parts: the class that was given, or what went wrong.
function partLines(view, system, trial) {
  return (view.parts ?? []).flatMap((table) => {
    const { kind, criterion, rows } = table;
    const line = (tone, label, texts) => ({ criterion: criteria.get(criterion), node: element("p", "reason parts", element("b", tone, `${label}: `), element("bdi", "", texts.join(" / "))) });
    if (kind === "items") {
      const standing = baseline !== null && settings.isPaired ? "lost" : "missed";
      const own = rows.filter((row) => row.standings[system] === standing);
      return own.length ? [line("bad", `${words[`items_${standing}`]} (${own.length})`, own.map((row) => row.text))] : [];
    }
    const at = (table.judgments[system] ?? []).findIndex(([own]) => own === trial);
    const given = at < 0 ? [] : rows.map((row) => [row, row.answers[system][at]]);
    const shown = given.filter(([, [state, isKept]]) => (kind === "class" ? state !== "unanswered" : isKept === false && state !== "no_json"));
    const texts = shown.map(([row, [state, , text]]) => faultText(kind, row, { state, text }));
    return texts.length ? [line(toneOf(shown[0][1][1]), kind === "class" ? words.given : `${words.wrong_fields} (${texts.length})`, texts)] : [];
  });
}

// The cells of the CSV file, as a heading, a text, and the system where it is one's own.
function exportedParts(view) {
  return (view.parts ?? []).flatMap((table) => {
    const { kind, rows } = table;
    const title = (word) => `${criteria.get(table.criterion) ?? table.criterion} (${word})`;
    const own = Object.keys(table.judgments).flatMap((system) => {
      const lines = (isWanted, write) => {
        const each = (row, answers) => answers.filter(isWanted).map((answer) => (answers.length > 1 ? `[${answer.by.join(", ")}] ` : "") + write(row, answer));
        return rows.flatMap((row) => each(row, answersOn(view, table, row, system))).join("\n") || undefined;
      };
      const fault = (row, answer) => faultText(kind, row, answer);
      if (kind === "class") return [[title(words.given), lines(() => true, fault), system]];
      if (kind === "fields") return [[title(words.wrong_fields), lines(({ isKept }) => isKept === false, fault), system]];
      const item = (row, { state, text }) => `${stateWord(state)}: ${row.text} (${row.points})${text && ` "${text}"`}`;
      const lost = rows.filter((row) => row.standings[system] === "lost").map((row) => row.text);
      return [[title(words.items), lines(() => true, item), system], [title(words.items_lost), lost.join("\n") || undefined, system]];
    });
    return kind === "class" ? [[title(words.expected), rows[0].text], ...own] : own;
  });
}

function partCell(view, table, row, system) {
  const answers = answersOn(view, table, row, system);
  const standing = row.standings[system];
  const lines = answers.map(({ state, isKept, text, isUnverified, by }) => {
    const said = text && (table.kind === "items" && !row.is_check ? quotation(text, isUnverified && words.unverified) : element("bdi", table.kind === "items" ? "" : "value", text));
    const word = element("b", `state ${toneOf(isKept)}`, stateWord(state));
    return element("p", "", word, " ", said, answers.length > 1 ? element("small", "by", ` ${by.join(", ")}`) : by.length > 1 && element("small", "by", ` ×${by.length}`));
  });
  const badge = ["lost", "gained", "split"].includes(standing) && element("span", `badge ${STANDING_TONES[standing]}`, words[`part_${standing}`]);
  return element("td", standing, badge, element("p", "system", systemName(system)), lines);
}

function partHead(kind, row) {
  const notes = [
    row.points && element("small", "points", say("points", { points: row.points })),
    row.must_pass && element("span", "badge plain", words.must_pass),
    row.is_check && element("small", "", words.by_check),
  ];
  const expected = kind === "fields" && element("p", "", row.expected === undefined ? element("small", "", words.not_expected) : [element("small", "", `${words.expected}: `), element("bdi", "value", row.expected)]);
  const name = element("p", "", kind === "items" && element("small", "", `${row.number}. `), element("bdi", "", row.text), " ", notes.filter(Boolean).map((note) => [note, " "]));
  return withProperties(element("th", "", name, expected), { scope: "row" });
}

function partCard(view, table) {
  const { kind, criterion, rows } = table;
  const systems = systemsIn(view).filter((system) => Object.hasOwn(table.judgments, system));
  const tally = (system) =>
    Object.entries(kind === "class" ? {} : STANDING_TONES).map(([standing, tone]) => {
      const number = rows.filter((row) => row.standings[system] === standing).length;
      return number > 0 && element("span", `score ${tone}`, `${words[`part_${standing}`]} ${number}`);
    });
  const titles = [words[{ items: "item", fields: "field", class: "expected" }[kind]], ...systems.map((system) => element("p", "scores", element("span", "", systemName(system)), tally(system)))];
  const head = element("thead", "", element("tr", "", titles.map((title) => withProperties(element("th", "", title), { scope: "col" }))));
  const body = element("tbody", "", rows.map((row) => element("tr", "", partHead(kind, row), systems.map((system) => partCell(view, table, row, system)))));
  const title = `${criteria.get(criterion) ?? criterion}: ${words[{ items: "items", fields: "differing_fields", class: "class" }[kind]]}`;
  const hasPenalty = rows.some((row) => row.points?.startsWith("-"));
  return element("div", "card part-card", element("h3", "", title), element("table", `part-table ${kind} ${systems.length > 3 ? "many" : "few"}`, head, body), hasPenalty && element("p", "note", words.penalty));
}
