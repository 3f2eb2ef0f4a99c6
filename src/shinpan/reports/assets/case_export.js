// The filtered cases as a CSV file, with a row for each case.

// As `escape_formulas` in data/spreadsheets.py, whose reader takes the apostrophe off again.
const FORMULA = /^'*(?:[\t\r\n]|[\s\x85]*[=+\-@＝＋－＠])/;

function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${(FORMULA.test(value) ? `'${value}` : value).replaceAll('"', '""')}"`;
}

// The cells of one case, by their headings. Of several trials it has the output that the grid shows.
function exportedCells(view) {
  const cells = new Map([["id", view.id], [words.task, view.task], [words.input, view.input]]);
  const parts = exportedParts(view);
  for (const [title, text, system] of parts) if (system === undefined) cells.set(title, text);
  for (const system of systemsIn(view)) {
    const output = outputOf(view, system, view.trials?.[0][0] ?? 0) ?? outputOf(view, system, 0);
    const add = (title, value) => cells.set(`${system === PREVIOUS ? settings.previousRun : system}: ${title}`, value);
    add(words.output, output && !output.failure ? answerOf(output) : undefined);
    add(words.failed, output?.failure);
    for (const { criterion, figure, is_verdict } of figuresOf(view, system)) add(`${criteria.get(criterion)}${is_verdict ? ` (${words.verdict})` : ""}`, figure[is_verdict ? 0 : 1]);
    for (const [name, title] of measures) add(`${title}${{ latency: " (s)", cost: " ($)" }[name] ?? ""}`, output?.measures?.[name]?.[1]);
    for (const [title, text, own] of parts) if (own === system) add(title, text);
    add(words.reasons, reasonsOf(view, system));
  }
  return cells.set(words.verdicts, reasonsOf(view, undefined));
}

function reasonsOf(view, system) {
  const lines = view.remarks
    .filter((remark) => remark.system === system && remark.reason)
    .map(({ criterion, answer, shown, reason, trial = 0 }) => {
      const about = [view.trials && say("trial", { trial: trial + 1, total: view.trials.length }), `${criterion}: ${answer}`, shown && lettersOf(shown)];
      return `[${about.filter(Boolean).join("; ")}] ${reason}`;
    });
  return lines.join("\n") || undefined;
}

function exportFound() {
  const rows = found.map(exportedCells);
  const all = new Set(["id", ...rows.flatMap((row) => [...row.keys()])]);
  const headings = [...all].filter((heading) => heading === "id" || rows.some((row) => row.get(heading) !== undefined));
  const lines = [headings, ...rows.map((row) => headings.map((heading) => row.get(heading)))].map((cells) => `${cells.map(csvCell).join(",")}\r\n`);
  // Without the byte order mark, Japanese Excel reads the file as CP932.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  withProperties(element("a"), { href, download: `${settings.name}-cases.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
