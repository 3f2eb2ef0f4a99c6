// One case as elements.

const [{ baseline, words, severities, kinds }, ...cases] = JSON.parse(document.getElementById("case-data").textContent);
const MAX_BADGES = 4; // while the case is closed

function errorsOf(view) {
  return view.remarks.flatMap((remark) => (remark.errors ?? []).map((error) => Object.assign(error, { system: remark.system })));
}

function severityName(severity) {
  return Object.hasOwn(severities, severity) ? severities[severity] : severity;
}

// The errors that are marked in the text of this key.
function errorStretches(view, key) {
  return errorsOf(view)
    .filter((error) => error.text === key)
    .sort((one, other) => MILDEST_FIRST.indexOf(one.severity) - MILDEST_FIRST.indexOf(other.severity))
    .flatMap(({ places = [], number, system, severity, issue_type, reason = "" }) => {
      const title = `${number}. ${system} · ${severityName(severity)} · ${issue_type}: ${reason}`;
      return places.map(([start, end]) => ({ start, end, number, title, kind: errorClass(severity) }));
    });
}

function textBlock(text, stretches) {
  if (Array.isArray(text)) return conversationBlock(text);
  if (!text.trim()) return element("p", "text", element("i", "", words.empty));
  const block = element("p", stretches.some((each) => each.number) ? "text with-errors" : "text");
  block.tabIndex = 0; // it may scroll
  block.dir = "auto";
  for (const node of stretches.length ? markedNodes(text, stretches) : [text]) block.append(node);
  return block;
}

function quotation(text, doubt) {
  return [element("q", "", text), doubt && element("small", "bad", ` ${doubt}`)];
}

function errorLine({ number, severity, issue_type, span, reason, doubt }) {
  const label = element("mark", errorClass(severity), severityName(severity));
  const said = reason && element("bdi", "", reason);
  return element("p", "", errorNumber([number]), label, " ", element("b", "", issue_type), " ", span && quotation(span, doubt), " ", said);
}

function claimLine({ claim, supported, evidence }) {
  const label = supported ? element("b", "good", words.supported) : element("b", "bad", words.unsupported);
  return element("p", "", label, " ", element("bdi", "", claim), " ", evidence && quotation(evidence));
}

function remarkBlock({ criterion, answer, about, reason, evidence = [], errors = [], claims = [], asides = [] }) {
  return element(
    "div",
    "remark",
    element("p", "", element("b", "", `${criterion}: ${answer}`), about && element("small", "", ` · ${about}`)),
    evidence.map(({ quote, verified }) => element("p", "", quotation(quote, !verified && words.unverified))),
    reason && !errors.length && !claims.length && element("p", "", reason),
    errors.map(errorLine),
    claims.map(claimLine),
    asides.map(([label, text]) => element("p", "", element("span", "label", `${label}: `), element("bdi", "", text))),
  );
}

function part(title, ...content) {
  return element("div", "", element("h4", "", title), ...content);
}

// Each system's output with the judge's remarks on it. Candidates are marked against the first output.
function sides(view, isMarked) {
  const { outputs = [], remarks } = view;
  const systems = new Set([...outputs.map(([system]) => system), ...remarks.map((remark) => remark.system).filter(Boolean)]);
  return Array.from(systems, (system, place) => {
    const [, text, key] = outputs[place] ?? [];
    const other = place > 0 ? outputs[0] : outputs.length === 2 && outputs[1];
    const areTexts = other && typeof text === "string" && typeof other[1] === "string";
    const stretches = isMarked && key ? [...(areTexts ? differences(text, other[1]) : []), ...errorStretches(view, key)] : [];
    const title = [system, system === baseline && element("small", "", words.baseline)];
    const own = remarks.filter((remark) => remark.system === system);
    return part(title, key && textBlock(text, stretches), own.map(remarkBlock));
  });
}

// Without its marks, which take long to work out, it has the same words.
function caseBody(view, isMarked) {
  errorsOf(view).forEach((error, place) => (error.number = place + 1));
  const passage = ([label, text, key]) => part(label, textBlock(text, isMarked ? errorStretches(view, key) : []));
  const verdicts = view.remarks.filter((remark) => !remark.system);
  const outputs = sides(view, isMarked);
  return element(
    "div",
    "case-body",
    view.input && passage([words.input, view.input, "input"]),
    (view.sources ?? []).map(passage),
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
function caseSummary(view, values, nameCandidates) {
  const doubts = new Set(values.map((value) => value.doubt).filter(Boolean));
  const badges = values.map((value) => valueBadge(value, nameCandidates));
  for (const badge of badges.slice(MAX_BADGES)) badge.classList.add("when-open");
  return element(
    "summary",
    "",
    element("span", "case-id", view.id),
    view.task && element("span", "case-task", view.task),
    Object.assign(element("span", "case-start", view.start), { dir: "auto" }),
    element(
      "span",
      "case-values",
      values.some((value) => value.fails_rule) && element("span", "badge bad", words.fails_rule),
      (view.kinds ?? []).map(([kind, system]) => element("span", "badge bad", `${system}: ${kind}`)),
      Array.from(doubts, (doubt) => element("span", "badge doubt", doubt)),
      badges,
      values.length > MAX_BADGES && element("span", "badge plain when-closed", `+${values.length - MAX_BADGES}`),
    ),
  );
}

function caseCard(view, values, nameCandidates) {
  const card = element("details", "card case", caseSummary(view, values, nameCandidates));
  card.addEventListener("toggle", () => scrollToWrongCalls(card.appendChild(caseBody(view, true))), { once: true });
  return card;
}
