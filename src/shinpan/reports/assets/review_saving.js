// A case's answers, in the spreadsheet's own notation. "Saved" is said only of what the store has given back.
const shownCase = JSON.parse(document.getElementById("case").textContent);
const dock = document.getElementById("answers");
const { rater, ticket } = dock.dataset;
const statusLine = document.getElementById("status");

let stored = shownCase.answers;
const unsaved = new Map(); // by key, the answers and notes given since
const refusals = new Map(); // by key, why the last attempt to save it failed
let hasSaved = false;
let outdated = ""; // why what the page shows is no longer the case, if so
let saving = Promise.resolve();
let waiting; // the save that has not begun, and will take along whatever is given until then

const isNote = (key) => notes.some((note) => note.name === key);
const isItem = (key) => fields.some((field) => field.dataset.key === key && field.dataset.kind === "item");
const answerTo = (key) => unsaved.get(key) ?? stored[key] ?? "";

// Null when it was stored, and otherwise why not.
async function refusalOf(answers) {
  const response = await fetch(dock.dataset.saving, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ rater, ticket, answers }),
  }).catch(() => null);
  return response?.ok ? null : ((await response?.text()) ?? shownCase.status.unreachable);
}

async function storedAnswers() {
  const response = await fetch(`${dock.dataset.saved}?${new URLSearchParams({ rater, ticket })}`).catch(() => null);
  if (response) showOutdated(response.status === 409 ? await response.text() : "");
  return response?.ok ? response.json() : null;
}

// Texts that have changed are put away, so that nobody goes on judging them.
function showOutdated(why) {
  const notice = document.getElementById("changed");
  notice.firstElementChild.textContent = outdated = why;
  notice.hidden = !why;
  document.body.classList.toggle("changed", Boolean(why));
}

// Only what has changed is sent, so that another tab's answers stay. Notes go last, since each needs its answer.
async function sendUnsaved() {
  const sent = [...unsaved].sort(([one], [other]) => isNote(one) - isNote(other));
  const refused = new Map();
  // Items come faster than they can be stored one by one, and none is refused on its own.
  const items = sent.filter(([key]) => isItem(key));
  const ofItems = items.length ? await refusalOf(Object.fromEntries(items)) : null;
  for (const [key, value] of sent) refused.set(key, isItem(key) ? ofItems : await refusalOf({ [key]: value }));
  const answers = await storedAnswers();
  stored = answers ?? stored;
  for (const [key, value] of sent.filter(([key, value]) => unsaved.get(key) === value)) {
    const isLoneNote = isNote(key) && (stored[key] ?? "") !== value.trim();
    const refusal = refused.get(key) ?? (!answers ? shownCase.status.unreachable : isLoneNote && shownCase.status.note_alone);
    if (refusal) refusals.set(key, refusal);
    else unsaved.delete(key);
    hasSaved ||= !refusal;
  }
  showAnswers();
}

// One after another, so that the last answer is the one kept.
function save() {
  return (waiting ??= saving = saving.then(() => ((waiting = undefined), sendUnsaved())));
}

function noteUnsaved(key, value) {
  unsaved.set(key, value);
  refusals.delete(key);
  showStatus();
}

function whyNotSaved() {
  const refusal = [...unsaved.keys()].map((key) => refusals.get(key)).find(Boolean);
  return outdated || refusal || whyNotAdded();
}

function showStatus(problem = whyNotSaved()) {
  statusLine.classList.toggle("bad", Boolean(problem));
  statusLine.textContent = problem || (hasSaved && !unsaved.size ? shownCase.status.saved : "");
}

// Sending no answer confirms those shown from an earlier round.
async function isSafeToLeave() {
  await save();
  const problem = whyNotSaved() || (Object.keys(stored).length ? await refusalOf({}) : "") || "";
  showStatus(problem);
  return !problem && !unsaved.size;
}
