// The address holds the state, as in #cases?show=worse or #case?id=c7&show=worse, and the page is set from it.
// This also has the keys, and starts the page.

const FILTERS = ["search", "show", "criterion", "candidate", "task", "origin", "kind", "severity", ...PART_FILTERS, "of", "score", "sort"];
const POLL = 2000; // milliseconds
const PAUSE_IN_TYPING = 400;
const ROWS_WHILE_TYPING = 10;
let typing;
let caseFormat = "";
let listedState;
let leftAt = { top: 0 }; // where the grid was when a case was opened

function filterState() {
  return FILTERS.filter(chosen).map((name) => [name, chosen(name)]);
}

function gridAddress(section = "cases") {
  const state = String(new URLSearchParams(filterState()));
  return `#${section}${state && "?"}${state}`;
}

function caseAddress(id, format = caseFormat) {
  return `#case?${new URLSearchParams([["id", id], ...filterState(), ...(format ? [["view", format]] : [])])}`;
}

function writeAddress(address, how = "pushState") {
  try {
    history[how](null, "", address);
  } catch {
    // A page in a sandboxed frame has no address of its own, and works without one.
  }
}

function readFilters(state) {
  for (const name of FILTERS) {
    const own = form.elements.namedItem(name);
    const offered = name === "show" ? own : own.options;
    const value = state.get(name) ?? "";
    const known = offered && (Array.from(offered).find((each) => each.value === value) ?? offered[0]);
    if (name === "show") known.checked = true;
    else own.value = known ? known.value : value;
    if (own.value && own.options) own.parentElement.hidden = false;
  }
  relist();
}

function relist(rows = PAGE) {
  if (listedState === (listedState = gridAddress())) return;
  rowCount = rows;
  listCases();
}

// Sets the page from an address, and returns the place that it names.
function follow(address) {
  const [place, ...query] = address.slice(1).split("?");
  const state = new URLSearchParams(query.join("?"));
  const [wasOn, wasListed] = [opened?.id, listedState];
  readFilters(state);
  if (place === "case") {
    if (wasOn === undefined) leftAt = { top: scrollY, id: state.get("id") };
    caseFormat = state.get("view") ?? "";
    if (wasOn !== (state.get("id") ?? "")) openCase(state.get("id") ?? "");
    else if (!screen.hidden) drawCase();
    return null;
  }
  closeCase();
  layOutGrid();
  const isReturn = wasOn !== undefined && wasListed === listedState && ["cases", ""].includes(place);
  if (isReturn) returnToRow(wasOn);
  return isReturn ? null : control(place);
}

function returnToRow(id) {
  const place = found.findIndex((view) => view.id === id);
  showRows(Math.min(place + 1, 10 * PAGE));
  scrollTo(0, leftAt.top);
  focusRow(place < rowCount ? place : -1, id !== leftAt.id || !leftAt.top);
}

function focusRow(place, mayScroll = true) {
  const row = list.children[place];
  row?.querySelector(".case-id")?.focus({ preventScroll: true });
  if (mayScroll) row?.scrollIntoView({ block: "nearest" });
}

function go(address, how) {
  writeAddress(address, how);
  const place = follow(address);
  if (place?.id === "versions") for (const each of place.querySelectorAll("details")) each.open = true;
  place?.scrollIntoView();
}

// Back then leaves the case, and does not go through every one that was read.
function moveCase(step) {
  const place = found.findIndex((view) => view.id === opened.id);
  if (place >= 0 && found[place + step]) go(caseAddress(found[place + step].id), "replaceState");
}

function chooseFormat(name) {
  go(caseAddress(opened.id, name), "replaceState");
}

function moveRow(step) {
  const rows = [...list.children];
  const from = rows.indexOf(document.activeElement.closest(".case"));
  const place = from < 0 ? rows.findIndex((row) => row.getBoundingClientRect().top > 60) : from + step;
  showRows(place + 1);
  focusRow(place);
}

function keyAction({ key, target }) {
  if (target.matches("input:not([type=checkbox]), select, textarea") || target.closest(".disagree")) {
    if (key === "Escape") return () => (opened ? screen.focus({ preventScroll: true }) : target.blur());
    return target.id === "search" && (key === "ArrowDown" || key === "Enter") && (() => (showRows(PAGE), focusRow(0)));
  }
  const step = { j: 1, k: -1, ...(opened ? { ArrowRight: 1, ArrowLeft: -1 } : target.closest(".case") && { ArrowDown: 1, ArrowUp: -1 }) }[key];
  if (step) return () => (opened ? moveCase : moveRow)(step);
  if (key === "Escape" && opened) return () => go(gridAddress());
  if (key.toLowerCase() === "r" && opened?.view) return () => chooseFormat(isRawShown(opened.view) ? "formatted" : "raw");
  if (key === "/") return () => (opened && go(gridAddress()), control("search").focus(), control("search").select());
}

// A case that the decision's sentences name. An id of digits alone could be any of their figures.
function linkNamedCases() {
  const ids = [...new Set(settings.named)].filter((id) => /\d/.test(id) && /[^\d.,]/.test(id)).sort((one, other) => other.length - one.length);
  if (!ids.length) return;
  const named = new RegExp(`(?<![\\w-])(${ids.map((id) => id.replace(/[^\w\s]/g, (sign) => (sign < "\x7f" ? `\\${sign}` : sign))).join("|")})(?![\\w-])`);
  for (const sentence of document.querySelectorAll("#decision :is(h1, .sentences li)")) {
    for (const node of [...sentence.childNodes].filter((each) => each.nodeType === Node.TEXT_NODE)) {
      node.replaceWith(...node.data.split(named).map((text, at) => (at % 2 ? link("", text, `#case?${new URLSearchParams({ id: text })}`) : text)));
    }
  }
}

// Once the command that a comparison needs has been run and the store is at rest, the result takes this page's place.
function awaitCalls() {
  let last = served.stamp;
  setInterval(async () => {
    const stamp = document.hidden ? last : await askServer("stamp").catch(() => served.stamp);
    if (stamp === last && stamp !== served.stamp && !hasUnsavedText()) location.reload();
    last = stamp;
  }, POLL);
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  // A bar of a histogram is one system's, on one criterion.
  if (chosen("score") && ["criterion", "of"].includes(target.name)) form.elements.of.value = form.elements.score.value = "";
  // Back undoes a choice, or a whole search, and not each letter of it.
  writeAddress(gridAddress(), target.id === "search" && filter.search ? "replaceState" : "pushState");
  // Laying out a whole page of rows would be felt at every key.
  relist(target.id === "search" ? ROWS_WHILE_TYPING : PAGE);
  clearTimeout(typing);
  typing = setTimeout(() => showRows(PAGE), PAUSE_IN_TYPING);
});
control("mark").addEventListener("input", ({ target }) => document.body.classList.toggle("unmarked", !target.checked));
control("more").addEventListener("click", () => {
  const first = rowCount;
  showRows(first + 1);
  focusRow(first);
});
control("export").addEventListener("click", async ({ target }) => {
  target.ariaBusy = "true";
  await allRead;
  target.ariaBusy = null;
  if (!whyUnread) exportFound();
});
document.addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  const address = event.target.closest("a")?.getAttribute("href");
  const row = !address && getSelection().isCollapsed && event.target.closest("#case-list .case");
  if (!row && !address?.startsWith("#")) return;
  event.preventDefault();
  if (row) go(caseAddress(row.dataset.id));
  else if (address === "#content") (opened ? screen : control("search")).focus();
  else go(address.includes("?") ? address : gridAddress(address.slice(1))); // a section's link keeps the filters
});
document.addEventListener("keydown", (event) => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey || event.isComposing) && keyAction(event);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("popstate", () => follow(location.hash));
addEventListener("pageshow", () => readFilters(new URLSearchParams(location.hash.replace(/^[^?]*/, ""))));
addEventListener("resize", layOutGrid);
addEventListener("beforeprint", () => {
  while (document.readyState !== "loading" && readPart());
  listCases();
  if (!opened) drawRows(true);
});
addEventListener("afterprint", () => drawRows());

offerParts();
drawHeadings();
linkNamedCases();
const allRead = readRest(() => (listCases(), opened && drawMoves()));
if (location.hash.startsWith("#case?")) document.body.classList.add("on-case");
const isNewVisit = performance.getEntriesByType("navigation")[0]?.type === "navigate";
follow(location.hash);
if (isNewVisit && location.hash.includes("?") && !opened) {
  control("cases").scrollIntoView();
  addEventListener("DOMContentLoaded", () => location.hash.startsWith("#cases") || control(location.hash.slice(1).split("?")[0])?.scrollIntoView());
}
if (document.querySelector(".needs-calls")) awaitCalls();
