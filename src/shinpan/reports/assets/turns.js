// A conversation as elements, turn by turn. Its text only ever becomes text nodes.

const LONGEST_OPEN = 300; // a longer system prompt, thought, call or tool's result starts folded

function foldedText(text, label = "") {
  if (text.length <= LONGEST_OPEN) return element("p", "", label, text);
  return element("details", "", element("summary", "", label, `${text.slice(0, 80)}…`), element("p", "", text));
}

function callBlock({ number, tool, arguments: given = "", fault }) {
  const line = (shown) => [element("small", "", `${number} `), element("code", "", element("b", "", tool), `(${shown})`)];
  const isOpen = fault || given.length <= LONGEST_OPEN;
  return element(
    "div",
    fault ? "call wrong" : "call",
    isOpen ? element("p", "", line(given)) : element("details", "", element("summary", "", line(`${given.slice(0, 80)}…`)), element("p", "", given)),
    fault && element("p", "fault", element("b", "", `${words.wrong_call}: `), fault),
  );
}

function turnBlock({ role, speaker, text, thinking, calls = [] }) {
  const isSpoken = role === "user" || role === "assistant";
  return element(
    "li",
    `turn ${role}`,
    element("small", "speaker", speaker),
    thinking && element("div", "thinking", foldedText(thinking, `${words.thinking}: `)),
    text && (isSpoken ? element("p", "", text) : foldedText(text)),
    calls.map(callBlock),
  );
}

function conversationBlock(turns) {
  return element("ol", "turns", turns.map(turnBlock));
}
