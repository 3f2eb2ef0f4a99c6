// The screen of one case.

const screen = control("case");
let opened; // the case on the screen: its id, and what is known of it

// The errors that are marked in the text of this key.
function errorStretches(view, key) {
  return errorsOf(view)
    .map((error, place) => Object.assign(error, { number: place + 1 }))
    .filter((error) => key && error.text === key)
    .sort((one, other) => MILDEST_FIRST.indexOf(one.severity) - MILDEST_FIRST.indexOf(other.severity))
    .flatMap(({ places = [], number, system, severity, issue_type, reason = "" }) => {
      const title = `${number}. ${system} · ${severityName(severity)} · ${issue_type}: ${reason}`;
      return places.map(([start, end]) => ({ start, end, number, title, kind: errorClass(severity) }));
    });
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

function remarkBlock({ criterion, answer, system, worth, about, shown, reason, is_itemised, evidence = [], errors = [], claims = [], asides = [] }) {
  return element(
    "div",
    system && worth < 0.5 ? "remark low" : "remark",
    element("p", "", element("b", "", `${criterion}: ${answer}`), about && element("small", "", ` · ${about}`)),
    shown && element("p", "letters", lettersOf(shown)),
    evidence.map(({ quote, verified }) => element("p", "", quotation(quote, !verified && words.unverified))),
    reason && !is_itemised && !errors.length && !claims.length && element("p", "", withNames(reason, shown)),
    errors.map(errorLine),
    claims.map(claimLine),
    asides.map(([label, text]) => element("p", "", element("span", "label", `${label}: `), element("bdi", "", withNames(text, shown)))),
  );
}

function part(title, ...content) {
  return element("div", "passage", element("h3", "", title), ...content);
}

function sourcePart(view, [label, text, key]) {
  return part(label, sourceBlock(text, errorStretches(view, key), KEPT_AT_EACH_END / 3));
}

function outputBlock(view, system, trial, isRaw) {
  const output = outputOf(view, system, trial);
  if (output.failure) return element("p", "text", element("b", "failure", `${words.failed}: `), output.failure);
  if (hasFormat(output) && !(isRaw && output.text !== undefined)) return formattedBlock(output);
  const [text, rival] = [output.text ?? "", rivalOf(view, system, trial)?.text];
  return rawBlock(text, [...(rival ? differences(text, rival) : []), ...errorStretches(view, `output ${trial} ${system}`)]);
}

// The outputs of one trial side by side, each with the judge's remarks on it, and then the verdicts on them.
function trialBlock({ view, details }, [trial, fault, fails], isRaw) {
  const remarks = view.remarks.filter((remark) => (remark.trial ?? 0) === trial);
  const sides = systemsIn(view).map((system) => {
    const output = outputOf(view, system, trial);
    const own = remarks.filter((remark) => remark.system === system);
    // Every side has the same four parts, so that each part starts level with its neighbours.
    return element(
      "div",
      "side",
      element("div", "side-name", element("h3", "", systemName(system)), scoreLine(!view.trials && view, system, output)),
      element("div", "", output && outputBlock(view, system, trial, isRaw), (output?.sources ?? []).map((each) => sourcePart(view, each))),
      element("div", "", own.map(remarkBlock)),
      element("div", "", details && disagreeBlock(details, system, trial)),
    );
  });
  const verdicts = remarks.filter((remark) => !remark.system);
  return element(
    "div",
    fails ? "card trial failing" : "card trial",
    view.trials && element("h3", "trial-name", trialTag(view, [trial, fault, fails])),
    element("div", "sides", sides),
    verdicts.length > 0 && part(words.verdicts, element("div", "pairs", verdicts.map(remarkBlock))),
  );
}

function inputCard({ view, details }, isRaw) {
  const marks = errorStretches(view, "input");
  const input = view.turns && !isRaw && !marks.length ? chatBlock(view.turns) : view.input && sourceBlock(view.input, marks);
  const sent = (details?.sent ?? []).map(([system, turns], place, all) => {
    const rival = all[place > 0 ? 0 : all.length === 2 ? 1 : -1]?.[1];
    const marked = ({ text }, at) => rawBlock(text, rival?.[at] ? differences(text, rival[at].text) : []);
    return part(systemName(system), turns.map((turn, at) => [element("small", "speaker", turn.speaker), marked(turn, at)]));
  });
  const parts = [input && part(words.input, input), ...(view.sources ?? []).map((each) => sourcePart(view, each))].filter(Boolean);
  const sentFold = sent.length > 0 && fold("figures sent", words.sent, element("div", "pairs", sent), isSentOpen);
  if (sentFold) sentFold.firstChild.onclick = () => (isSentOpen = !sentFold.open);
  const templates = !sentFold && settings.hasPrompts && element("p", "note templates", link("", words.templates, "#versions"));
  return parts.length > 0 && element("div", "card", element("div", "pairs", parts), sentFold, templates);
}

let isSentOpen = false; // stays as it was left, from case to case

// Errors are marked in the raw text, so a case that has any opens that way.
function isRawShown(view) {
  return caseFormat ? caseFormat === "raw" : errorsOf(view).some((error) => error.places);
}

function formatChoice(view, isRaw) {
  const outputs = [...(view.outputs ?? []), view.previous ?? {}];
  if (!view.turns && !outputs.some(hasFormat)) return null;
  const buttons = ["formatted", "raw"].map((name) => withProperties(button("", words[name], () => chooseFormat(name)), { ariaPressed: String(isRaw === (name === "raw")) }));
  return element("span", "choice formats", buttons);
}

// Drawn again whenever more cases have been read, since its neighbours may be among them.
function drawMoves() {
  const place = found.findIndex((view) => view.id === opened.id);
  const move = (step, text) => withProperties(button("quiet", text, () => moveCase(step)), { disabled: place < 0 || !found[place + step] });
  const moves = screen.querySelector(".case-moves");
  const focused = [...(moves?.children ?? [])].indexOf(document.activeElement);
  moves?.replaceChildren(move(-1, `← ${words.previous}`), element("span", "", place >= 0 && say("place", { place: place + 1, total: found.length })), move(1, `${words.next} →`));
  moves?.children[focused]?.focus();
}

function drawCase() {
  const { id, view, problem } = opened;
  const isRaw = view && isRawShown(view);
  const back = link("back", `← ${words.back}`, gridAddress());
  const bar = element("div", "case-bar", back, element("h2", "", id), view && caseBadges(view), view && formatChoice(view, isRaw), element("span", "case-moves"));
  const content = [bar, problem && element("p", "callout doubt", problem)];
  if (view) {
    errorStretches(view); // numbers its errors
    const means = view.trials && systemsIn(view).map((system) => element("div", "side-name", element("h3", "", systemName(system)), scoreLine(view, system)));
    // A checklist may be long, so it follows the outputs, unless those are of several trials.
    const parts = (areLast) => (view.parts ?? []).filter(({ kind }) => areLast === (kind === "items" && !view.trials)).map((table) => partCard(view, table));
    content.push(
      inputCard(opened, isRaw),
      means && element("div", "card means", element("p", "note", words.over_trials), element("div", "pairs", means)),
      ...parts(false),
      ...(view.trials ?? [[0]]).map((trial) => trialBlock(opened, trial, isRaw)),
      ...parts(true),
      !served && !view.is_formatted && view.outputs && element("p", "note", words.unformatted),
      opened.details && (opened.earlier ??= earlierCard(view)),
      element("p", "note keys", words.case_keys),
    );
  }
  const hadFocus = !screen.hidden && screen.contains(document.activeElement);
  screen.replaceChildren(...content.filter(Boolean));
  drawMoves();
  if (hadFocus) screen.focus({ preventScroll: true });
}

// The app's server knows more of a case than the page does. Without it, the page shows what it has.
async function openCase(id) {
  const own = (opened = { id });
  const known = () => cases.find((view) => view.id === id);
  if (served) {
    try {
      own.details = await askServer("case", { id });
    } catch (error) {
      own.problem = error.message;
      own.details = [...drafts.values()].find((sheet) => sheet.details.view.id === id)?.details; // what was typed stays in reach
    }
  } else if (!known()) await allRead;
  if (opened !== own) return;
  own.view = own.details?.view ?? known();
  if (!own.view) own.problem ??= words.no_case;
  document.body.classList.add("on-case");
  screen.hidden = false;
  drawCase();
  scrollTo(0, 0);
  screen.focus({ preventScroll: true });
}

function closeCase() {
  opened = undefined;
  document.body.classList.remove("on-case");
  screen.hidden = true;
  screen.replaceChildren();
}
