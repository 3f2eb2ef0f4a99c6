// The app's list of runs: picking two, renaming, pinning, and keeping up with the store.
const POLL_MS = 1000;
const PATIENCE_MS = 70000; // a write may wait a minute for another's lock

const byId = (id) => document.getElementById(id);
const runWords = JSON.parse(byId("run-words").textContent);
const worded = (key, values = {}) => runWords[key].replace(/\{(\w+)\}/g, (_, name) => values[name]);
const boxes = () => [...document.querySelectorAll(".runs .pick input")];
const runBodies = () => [...document.querySelectorAll(".runs tbody")];
const titleOf = (written, body) => `#${written} ${body.dataset.name}`.trim();

function say(place, sentence) {
  if (place.dataset.said === sentence) return; // or a screen reader would say it again at each poll
  place.dataset.said = sentence;
  place.replaceChildren(...sentence.split("`").map((part, at) => (at % 2 ? element("code", "", part) : part)));
  place.hidden = !sentence;
}

// The address holds the state: the picked runs, with the baseline first, and whether all runs are shown.
function stateInAddress() {
  const query = new URLSearchParams(location.search);
  return { picked: [...new Set(query.getAll("pick"))], all: query.has("all") };
}

function changeState(changes) {
  const { picked, all } = { ...stateInAddress(), ...changes };
  const query = new URLSearchParams([...picked.map((each) => ["pick", each]), ...(all ? [["all", "1"]] : [])]);
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  showState();
}

function pickedBoxes() {
  const known = new Map(boxes().map((box) => [box.value, box]));
  return stateInAddress().picked.flatMap((each) => known.get(each) ?? []).slice(0, 2);
}

function showState() {
  if (!byId("choice")) return;
  const picked = pickedBoxes();
  for (const box of boxes()) box.checked = picked.includes(box);
  const [old, now] = picked.map((box) => titleOf(box.value, box.closest("tbody")));
  byId("chosen").textContent = now ? worded("picked", { old, new: now }) : worded(old ? "pick_another" : "pick_two", { run: old });
  byId("choice").classList.toggle("active", Boolean(old));
  byId("compare").hidden = byId("swap").hidden = !now;
  byId("clear").hidden = !old;
  byId("compare").href = `/compare/${picked.map((box) => encodeURIComponent(box.value).replace("%3A", ":")).join("/")}`;

  const bodies = runBodies();
  const { all } = stateInAddress();
  for (const body of bodies) {
    const isInUse = body.querySelector(".pinned, :checked, #rename") || body.contains(document.activeElement);
    body.classList.toggle("shown", Boolean(all || isInUse));
  }
  byId("all-runs").hidden = !document.querySelector(".runs [data-older]");
  byId("all-runs").textContent = all ? runWords.show_latest : worded("show_all", { count: bodies.length });
  fitRuns();
}

let lastPicked;
function pick(box) {
  const others = pickedBoxes().filter((each) => each !== box);
  // A third run takes the place of the one that was picked last, so one run can be set against several.
  const kept = others.length === 2 ? others.filter((each) => each !== lastPicked).slice(0, 1) : others;
  const picked = box.checked ? [...kept, (lastPicked = box)] : others;
  const rank = (each) => (each.closest(".pinned") ? 0 : Number(each.closest("tbody").dataset.run));
  changeState({ picked: picked.sort((one, other) => rank(one) - rank(other)).map((each) => each.value) });
}

// Return why nothing was saved, or nothing if it was.
async function save(address, body) {
  let response;
  try {
    const sent = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    response = await fetch(address, { ...sent, signal: AbortSignal.timeout(PATIENCE_MS) });
  } catch {
    return runWords.not_saved;
  }
  if (!response.ok) return worded("refused", { reason: await response.text() });
  await refresh();
  return "";
}

function startRenaming(button) {
  byId("rename")?.remove();
  const form = byId("rename-form").content.firstElementChild.cloneNode(true);
  const [body, field] = [button.closest("tbody"), form.elements.name];
  const close = () => {
    const hadFocus = form.contains(document.activeElement);
    form.remove();
    if (hadFocus) body.querySelector(".rename").focus();
  };
  form.addEventListener("reset", close);
  form.addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && close());
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const refusal = await save(`/runs/${body.dataset.run}/name`, { name: field.value });
    if (!refusal) return close();
    say(form.querySelector("#refusal"), refusal);
    field.setAttribute("aria-invalid", "true");
    field.focus();
  });
  button.closest(".about").append(form);
  field.value = body.dataset.name;
  field.focus();
  field.select();
}

async function togglePin(button) {
  const row = button.closest("tr");
  byId("pin-refusal")?.remove();
  const refusal = await save("/runs/pin", { run: row.matches(".pinned") ? null : row.querySelector(".pick input").value });
  if (!refusal) return;
  const place = Object.assign(element("p"), { id: "pin-refusal", role: "alert" });
  place.dataset.kept = "";
  row.querySelector(".about").append(place);
  say(place, refusal);
}

async function catchUp() {
  let response, text;
  try {
    response = await fetch(`/runs?seen=${byId("runs-screen").dataset.stamp}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    text = await response.text();
  } catch {
    return say(byId("trouble"), runWords.offline);
  }
  say(byId("trouble"), response.ok ? "" : worded("unreadable", { reason: text }));
  if (response.status !== 200) return;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  // Another language or another screen needs the whole page, which waits for a name that is being typed.
  if (fresh.documentElement.lang !== document.documentElement.lang || !fresh.getElementById("runs-screen")) {
    return byId("rename") || location.reload();
  }
  const known = new Set(runBodies());
  showLocalTimes(fresh);
  morph(byId("content"), fresh.getElementById("content"));
  showState();
  const arrived = runBodies().find((body) => !known.has(body));
  if (!arrived) return;
  say(byId("news"), worded("arrived", { run: titleOf(arrived.dataset.run, arrived) }));
  arrived.classList.add("arrived");
}

// One at a time, so that an older answer never replaces a newer one.
let refreshing = Promise.resolve();
const refresh = () => (refreshing = refreshing.then(catchUp, catchUp));

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

byId("content").addEventListener("change", ({ target }) => target.matches(".pick input") && pick(target));
byId("content").addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.matches(".rename")) startRenaming(button);
  else if (button?.matches(".pin")) togglePin(button);
  else if (button?.id === "swap") changeState({ picked: pickedBoxes().map((box) => box.value).reverse() });
  else if (button?.id === "all-runs") changeState({ all: !stateInAddress().all });
  else if (button?.id === "clear") {
    pickedBoxes()[0].focus({ preventScroll: true });
    changeState({ picked: [] });
  }
});
// Enter on a ticked box opens the comparison, which may be many rows away by Tab.
byId("content").addEventListener("keydown", ({ key, target }) => {
  if (key === "Enter" && target.matches(".pick input") && !byId("compare").hidden) byId("compare").click();
});
addEventListener("pageshow", showState); // after the browser has restored the boxes in its own way
document.addEventListener("visibilitychange", () => document.hidden || refresh());
showState();
setTimeout(poll, POLL_MS);
