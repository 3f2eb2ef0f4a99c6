// The list of runs, in the app and in history.html: the reader's own time, and a layout that fits.
const MOST_PRINTED_COLUMNS = 8;
const LEAST_TABLE_WIDTH = 560;

function showLocalTimes(root) {
  const local = (written) => {
    const time = new Date(written);
    return new Date(time - time.getTimezoneOffset() * 60000).toISOString();
  };
  for (const each of root.querySelectorAll(".runs time")) each.textContent = local(each.dateTime).slice(0, 16).replace("T", " ");
  for (const each of root.querySelectorAll(".trend [data-day]")) each.textContent = local(each.dataset.day).slice(5, 10);
}

// A table that is too wide gives each run a few lines, so that no column hides behind a scroll bar.
function fitRuns() {
  for (const table of document.querySelectorAll(".runs")) {
    const card = table.parentNode;
    const room = card.querySelector("h1").offsetWidth;
    card.style.minHeight = `${card.offsetHeight}px`; // or the page would shrink for a moment, and scroll
    table.classList.toggle("stacked", room < LEAST_TABLE_WIDTH);
    if (table.offsetWidth > room + 1) table.classList.add("stacked");
    card.style.minHeight = "";
  }
}

showLocalTimes(document);
fitRuns();
addEventListener("resize", fitRuns);
addEventListener("afterprint", fitRuns);
addEventListener("beforeprint", () => {
  for (const table of document.querySelectorAll(".runs")) {
    table.classList.toggle("stacked", table.querySelectorAll("thead th:not(.actions)").length > MOST_PRINTED_COLUMNS);
  }
});
