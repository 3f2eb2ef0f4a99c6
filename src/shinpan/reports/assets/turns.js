// A conversation as elements, turn by turn. Its text only ever becomes text nodes.

const LONGEST_OPEN = 300; // a longer system prompt, thought or tool's result starts folded

function foldedText(text, label = "") {
  if (text.length <= LONGEST_OPEN) return element("p", "", label, text);
  return element("details", "", element("summary", "", label, `${text.slice(0, 80)}…`), element("p", "", text));
}

function callBlock({ number, tool, arguments: given = "", fault }) {
  return element(
    "div",
    fault ? "call wrong" : "call",
    element("p", "", element("small", "", `${number} `), element("code", "", element("b", "", tool), `(${given})`)),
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
  return Object.assign(element("ol", "turns", turns.map(turnBlock)), { tabIndex: 0 }); // it may scroll
}

function scrollToWrongCalls(body) {
  for (const call of body.querySelectorAll(".call.wrong")) {
    const list = call.closest(".turns");
    list.scrollTop = call.offsetTop - list.clientHeight / 2;
  }
}
