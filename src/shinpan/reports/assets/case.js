// One case as elements. Its text only ever becomes text nodes.

const { baseline, words, severities, cases, kinds } = JSON.parse(document.getElementById("case-data").textContent);
const MILDEST_FIRST = ["minor", "major", "critical"];
const MAX_BADGES = 4;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat().filter(Boolean));
  return made;
}

function errorClass(error) {
  return MILDEST_FIRST.includes(error.severity) ? `error ${error.severity}` : "error";
}

function severityOf(error) {
  return Object.hasOwn(severities, error.severity) ? severities[error.severity] : error.severity;
}

function errorStretches(remarks, where) {
  return remarks
    .flatMap((remark) => (remark.errors ?? []).map((error) => ({ ...error, system: remark.system })))
    .filter((error) => error.found_in === where && error.end > error.start)
    .sort((one, other) => MILDEST_FIRST.indexOf(one.severity) - MILDEST_FIRST.indexOf(other.severity))
    .map((error) => ({
      start: error.start,
      end: error.end,
      kind: errorClass(error),
      title: `${error.system} · ${severityOf(error)} · ${error.issue_type}: ${error.reason ?? ""}`,
    }));
}

function textBlock(text, stretches = []) {
  if (Array.isArray(text)) return conversationBlock(text);
  const block = element("p", "text", !text && element("i", "", words.empty));
  block.tabIndex = 0; // it may scroll
  for (const { text: run, kind, title } of runsOf(text, stretches)) {
    block.append(kind ? Object.assign(element("mark", kind, run), title && { title }) : run);
  }
  return block;
}

function quotation(text, verified = true) {
  return [element("q", "", text), !verified && element("small", "bad", ` ${words.unverified}`)];
}

function errorLine(error) {
  const label = element("mark", errorClass(error), severityOf(error));
  const span = error.span ? quotation(error.span, Boolean(error.found_in)) : [];
  return element("p", "", label, " ", element("b", "", error.issue_type), " ", span, " ", error.reason);
}

function claimLine({ claim, supported, evidence }) {
  const label = supported ? element("b", "good", words.supported) : element("b", "bad", words.unsupported);
  return element("p", "", label, ` ${claim} `, evidence && quotation(evidence));
}

function remarkBlock({ criterion, answer, about, reason, evidence = [], errors = [], claims = [], asides = [] }) {
  return element(
    "div",
    "remark",
    element("p", "", element("b", "", `${criterion}: ${answer}`), about && element("small", "", ` · ${about}`)),
    evidence.map(({ quote, verified }) => element("p", "", quotation(quote, verified))),
    reason && !errors.length && !claims.length && element("p", "", reason),
    errors.map(errorLine),
    claims.map(claimLine),
    asides.map(([label, text]) => element("p", "", element("span", "label", `${label}: `), text)),
  );
}

function part(title, ...content) {
  return element("div", "", element("h4", "", title), ...content);
}

// Each system's output with the judge's remarks on it. Candidates are marked against the first output.
function sides({ outputs = [], remarks }) {
  const texts = new Map(outputs);
  const systems = new Set([...texts.keys(), ...remarks.map((remark) => remark.system).filter(Boolean)]);
  return Array.from(systems, (system, place) => {
    const own = remarks.filter((remark) => remark.system === system);
    const other = place > 0 ? outputs[0] : outputs.length === 2 && outputs[1];
    const text = texts.get(system);
    const areTexts = other && typeof text === "string" && typeof other[1] === "string";
    const stretches = () => [...(areTexts ? differences(text, other[1]) : []), ...errorStretches(own, "output")];
    const title = [system, system === baseline && element("small", "", words.baseline)];
    return part(title, texts.has(system) && textBlock(text, stretches()), own.map(remarkBlock));
  });
}

function caseBody(view) {
  const verdicts = view.remarks.filter((remark) => !remark.system);
  const outputs = sides(view);
  return element(
    "div",
    "case-body",
    view.input && part(words.input, textBlock(view.input, errorStretches(view.remarks, "input"))),
    (view.sources ?? []).map(([label, text]) => part(label, textBlock(text))),
    outputs.length > 0 && element("div", "sides", outputs),
    verdicts.length > 0 && part(words.verdicts, element("div", "pairs", verdicts.map(remarkBlock))),
  );
}

function valueBadge(value, nameCandidate) {
  const change = value.fails_rule ? -1 : baseline === null ? 0 : value.gain;
  const tone = value.gain === undefined ? "doubt" : change < 0 ? "bad" : change > 0 ? "good" : "plain";
  return element("span", `badge ${tone}`, nameCandidate && `${value.candidate} · `, `${value.criterion}: ${value.text}`);
}

// `values` are those that the filters leave, worst first.
function caseCard(view, values, nameCandidates) {
  const doubts = new Set(values.map((value) => value.doubt).filter(Boolean));
  const summary = element(
    "summary",
    "",
    element("span", "case-id", view.id),
    element("span", "case-start", [view.task, view.input?.slice(0, 200)].filter(Boolean).join(" · ")),
    element(
      "span",
      "case-values",
      values.some((value) => value.fails_rule) && element("span", "badge bad", words.fails_rule),
      (view.kinds ?? []).map(([kind, system]) => element("span", "badge bad", `${system}: ${kind}`)),
      Array.from(doubts, (doubt) => element("span", "badge doubt", doubt)),
      values.slice(0, MAX_BADGES).map((value) => valueBadge(value, nameCandidates)),
      values.length > MAX_BADGES && element("span", "badge plain", `+${values.length - MAX_BADGES}`),
    ),
  );
  const card = element("details", "card case", summary);
  card.addEventListener("toggle", () => scrollToWrongCalls(card.appendChild(caseBody(view))), { once: true });
  return card;
}
