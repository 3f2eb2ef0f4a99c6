// A run's cases as data. The first come with the page, and the others are read a part at a time: from the
// end of a file, or from the app's server.

const control = (id) => document.getElementById(id);
const settings = JSON.parse(control("case-settings").textContent);
const { baseline, served, severities, words } = settings;
const criteria = new Map(settings.criteria);
const measures = new Map(settings.measures);
const cases = [];
let partsRead = 0;
let whyUnread;

function say(key, values = {}) {
  return words[key].replace(/\{(\w+)\}/g, (_, name) => values[name].toLocaleString("en"));
}

function withProperties(made, properties) {
  return Object.assign(made, properties);
}

function button(className, text, onclick) {
  return withProperties(element("button", className, text), { type: "button", onclick });
}

function severityName(severity) {
  return Object.hasOwn(severities, severity) ? severities[severity] : severity;
}

function errorsOf(view) {
  return view.remarks.flatMap(({ errors = [], system }) => errors.map((error) => Object.assign(error, { system })));
}

// Full-width and half-width forms match each other, as do upper and lower case.
function folded(text) {
  return text.normalize("NFKC").toLowerCase();
}

function turnWords({ text, thinking, calls = [] }) {
  return [text, thinking, ...calls.map((call) => `${call.tool}(${call.arguments ?? ""}) ${call.fault ?? ""}`)];
}

// The words that a case shows, and none of the names that only its data has.
function searchText(view) {
  const texts = [view.id, view.task, view.input].concat(partWords(view));
  for (const [, text] of view.sources ?? []) texts.push(text);
  for (const [kind] of view.kinds ?? []) texts.push(kind);
  for (const value of view.values) texts.push(value.doubt, value.fails_rule && words.fails_rule, value.is_verdict && value.after[0]);
  for (const { text, turns = [], failure, sources = [] } of [...(view.outputs ?? []), view.previous ?? {}]) {
    texts.push(text, failure, ...turns.flatMap(turnWords), ...sources.map(([, passage]) => passage));
  }
  for (const { criterion, answer, about, reason, asides = [], evidence = [], errors = [], claims = [] } of view.remarks) {
    texts.push(`${criterion}: ${answer}`, about, !errors.length && reason);
    for (const [, text] of asides) texts.push(text);
    for (const { quote, verified } of evidence) texts.push(quote, !verified && words.unverified);
    for (const each of errors) texts.push(severityName(each.severity), each.issue_type, each.span, each.reason, each.doubt);
    for (const each of claims) texts.push(each.claim, each.evidence, each.supported ? words.supported : words.unsupported);
  }
  return folded(texts.filter(Boolean).join("\n"));
}

function addCases(views, start = cases.length) {
  partsRead++;
  views.forEach((view, at) => (cases[start + at] = Object.assign(view, { searchText: searchText(view) })));
}

// Reads the next part that the page holds, and says whether there was one.
function readPart() {
  const part = document.querySelector(".case-data");
  if (part) addCases(JSON.parse(part.textContent));
  part?.remove();
  return Boolean(part);
}

async function askServer(what, query = {}, posted = undefined) {
  const address = `${served.path}/${what}?${new URLSearchParams({ stamp: served.stamp, ...query })}`;
  const request = posted && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(posted) };
  let response, text;
  try {
    response = await fetch(address, { ...request, signal: AbortSignal.timeout(posted ? 30_000 : 300_000) });
    text = await response.text();
  } catch {
    throw new Error(words.no_server);
  }
  if (!response.ok) throw new Error(text);
  return JSON.parse(text);
}

// A timer would be slowed to one a second in a tab that is not in front.
function nextTask() {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve) => {
    port1.onmessage = resolve;
    port2.postMessage(null);
  });
}

async function readRest(onRead) {
  if (!served) {
    if (document.readyState === "loading") await new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
    while (readPart()) await nextTask(onRead());
    return;
  }
  try {
    // A large run's page was sent before its previous run was read, so its first cases are asked for again.
    for (let start = settings.previousRun && cases.length < settings.total ? 0 : cases.length; start < settings.total; ) {
      const views = await askServer("cases", { from: start });
      addCases(views, start);
      start += views.length || Infinity;
      onRead();
    }
  } catch (error) {
    whyUnread = error.message;
    onRead();
  }
}

readPart();
