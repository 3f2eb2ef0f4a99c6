// A text as elements: as it is with its marks, as Markdown, as JSON, or as a conversation.

const MARKDOWN_TAGS = new Set("p br hr pre code em strong s a blockquote ul ol li table thead tbody tr th td".split(" "));
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;
const LONGEST_JSON = 200_000;
const KEPT_AT_EACH_END = 600; // characters of a long input
const MOST_OPEN_CALLS = 3;
const LAST_TURNS = 3;

function markdownNode(node) {
  if (typeof node === "string") return node;
  const isHeading = /^h[1-6]$/.test(node.tag); // an output's headings are no part of the page's outline
  const made = element(MARKDOWN_TAGS.has(node.tag) ? node.tag : "p", isHeading && "heading", (node.children ?? []).map(markdownNode));
  if (node.href) withProperties(made, { href: node.href, title: node.href, target: "_blank", rel: "noopener noreferrer" });
  if (node.number !== undefined) made.value = node.number;
  return made;
}

function isJson(text) {
  try {
    return text.length < LONGEST_JSON && /^\s*[[{]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

// Indented token by token, since parsing would round a long number and drop a key that comes twice.
function jsonBlock(text) {
  const block = element("pre", "text json");
  let depth = 0;
  const newLine = (change) => `\n${"  ".repeat(Math.min((depth += change), 40))}`;
  text.match(JSON_TOKEN).forEach((token, at, tokens) => {
    if (token[0] === '"') block.append(element("span", tokens[at + 1] === ":" && "key", JSON.stringify(JSON.parse(token))));
    else if (token === "{" || token === "[") block.append(token + newLine(1));
    else if (token === "}" || token === "]") block.append(newLine(-1) + token);
    else block.append(token === "," ? `,${newLine(0)}` : token === ":" ? ": " : token);
  });
  return block;
}

function rawBlock(text, stretches = []) {
  if (!text.trim()) return element("p", "text", element("i", "", words.empty));
  const block = withProperties(element("p", "text"), { dir: "auto" });
  for (const node of stretches.length ? markedNodes(text, stretches) : [text]) block.append(node);
  return block;
}

// Of a long text the middle is folded, since its question may be at either end.
function sourceBlock(text, stretches = [], kept = KEPT_AT_EACH_END) {
  const characters = stretches.length ? [] : Array.from(text);
  if (characters.length < 3 * kept) return rawBlock(text, stretches);
  const [start, middle, end] = [[0, kept], [kept, -kept], [-kept]].map((ends) => characters.slice(...ends));
  const rest = element("span", "folded-text", middle.join(""));
  const unfold = button("quiet unfold", say("more_text", { count: middle.length }), () => unfold.remove());
  return withProperties(element("p", "text", start.join(""), unfold, rest, end.join("")), { dir: "auto" });
}

function fold(className, title, content, open = false) {
  return withProperties(element("details", className, element("summary", "", title), content), { open });
}

// Each run of tool calls and their results folds. A short one starts open, and a wrong call stands alone.
function agentBlock(turns) {
  const runs = [];
  for (const turn of turns) {
    const isStep = turn.role === "tool" || Boolean(turn.calls?.every((call) => !call.fault));
    if (runs.at(-1)?.isStep !== isStep) runs.push({ isStep, own: [] });
    runs.at(-1).own.push(turn);
  }
  const blocks = runs.map(({ isStep, own }) => {
    const calls = own.flatMap((turn) => turn.calls ?? []);
    if (!isStep || !calls.length) return conversationBlock(own);
    const title = [say("tool_calls", { count: calls.length }), " ", element("code", "", [...new Set(calls.map((call) => call.tool))].join(", "))];
    return fold("steps", title, conversationBlock(own), calls.length <= MOST_OPEN_CALLS);
  });
  return element("div", "agent", blocks);
}

// The last question of a conversation is always in view.
function chatBlock(turns) {
  const lastQuestion = turns.findLastIndex((turn) => turn.role === "user");
  const count = Math.min(turns.length - LAST_TURNS, lastQuestion);
  if (count < 2) return element("div", "agent", conversationBlock(turns));
  return element("div", "agent", fold("steps", say("earlier_turns", { count }), conversationBlock(turns.slice(0, count))), conversationBlock(turns.slice(count)));
}

function hasFormat({ text, turns, markdown }) {
  return Boolean(turns || markdown || (text && isJson(text)));
}

function formattedBlock({ text, turns, markdown }) {
  if (turns) return agentBlock(turns);
  if (isJson(text)) return jsonBlock(text);
  return withProperties(element("div", "text markdown", markdown.map(markdownNode)), { dir: "auto" });
}

// The words that name an output by its letter. A bare "A" may be an article or a multiple-choice answer, so it
// counts only where it starts a sentence and a verb or a particle follows.
const NAMED_OUTPUT = new RegExp(
  String.raw`(?:\b(?:[Oo]utput|[Rr]esponse|[Aa]ssistant)|出力|応答) ?([A-Z])(?![A-Za-z0-9-])|` +
    String.raw`(?<=^|[.!?] |[。\n])([A-Z])(?= (?:is|was|has|does|gives|says|provides|fails|omits|wins)\b| ?(?:は|の方|のほう))`,
  "g",
);

// A reason with each system's name after its letter. The stylesheet draws the name, so the words stay the judge's.
function withNames(text, shown = []) {
  const nodes = [];
  let end = 0;
  for (const found of shown.length ? text.matchAll(NAMED_OUTPUT) : []) {
    const system = shown[(found[1] ?? found[2]).charCodeAt(0) - 65];
    if (!system) continue;
    const named = element("span", "named", found[0]);
    named.dataset.system = system;
    nodes.push(text.slice(end, found.index), named);
    end = found.index + found[0].length;
  }
  return [...nodes, text.slice(end)];
}
