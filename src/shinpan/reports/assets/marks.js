// A text with stretches of it marked. A stretch is {start, end, kind}, counted in code points, and an error's
// also has its {number, title}.

const MILDEST_FIRST = ["minor", "major", "critical"];

function errorClass(severity) {
  return MILDEST_FIRST.includes(severity) ? `error ${severity}` : "error";
}

// Where stretches overlap, an error shows over a difference and a short error over a long one. Each error
// ends in its number, so that even two on the same words can be told apart.
function markedNodes(text, stretches) {
  const characters = Array.from(text);
  const errors = stretches.filter((each) => each.number).sort((one, other) => other.end - other.start - (one.end - one.start));
  const shown = new Array(characters.length);
  for (const each of [...stretches.filter((each) => !each.number), ...errors]) shown.fill(each, each.start, each.end);
  const edges = new Set(errors.flatMap((each) => [each.start, each.end]));
  const nodes = [];
  for (let start = 0, end = 1; end <= characters.length; end++) {
    if (end < characters.length && !edges.has(end) && shown[end]?.kind === shown[start]?.kind) continue;
    const run = characters.slice(start, end).join("");
    const over = errors.filter((each) => each.start <= start && end <= each.end);
    const mark = shown[start] && element("mark", `${shown[start].kind}${over.length > 1 ? " nested" : ""}`, run);
    if (over.length) mark.title = over.map((each) => each.title).join("\n");
    const ending = over.filter((each) => each.end === end).map((each) => each.number);
    nodes.push(mark ?? run, ...(ending.length ? [errorNumber(ending.sort((one, other) => one - other))] : []));
    start = end;
  }
  return nodes;
}

// Drawn by the stylesheet, so that it is no part of the text when that is selected.
function errorNumber(numbers) {
  const number = element("sup", "error-number");
  number.dataset.number = numbers;
  return number;
}
