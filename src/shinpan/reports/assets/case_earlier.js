// In the app, what earlier runs made of a case. They are read a few at a time.

const REST_BEFORE_READING = 150; // milliseconds, so that passing over a case reads nothing

function earlierRow(view, run) {
  const now = view.outputs?.findLast((output) => !output.trial && output.text !== undefined)?.text;
  const outputs = run.outputs.map(({ system, text, scores }) => {
    const chips = scores.map(([title, [figure]]) => element("span", "score plain", element("bdi", "", title), " ", element("b", "", figure)));
    const shown = text !== null && (now && text.length < 3 * KEPT_AT_EACH_END ? rawBlock(text, differences(text, now)) : sourceBlock(text));
    return element("div", "", element("p", "scores", element("b", "", system), chips), shown);
  });
  const doubts = [run.has_other_input && words.other_input, run.has_other_judging && outputs.length > 0 && words.other_judging];
  const title = link("", run.title, `/runs/${run.number}${outputs.length ? `#case?${new URLSearchParams({ id: view.id })}` : ""}`);
  const head = element("p", "case-name", title, doubts.filter(Boolean).map((doubt) => element("span", "badge doubt", doubt)));
  return element("li", "", head, outputs.length ? element("div", "pairs", outputs) : element("p", "note", words.absent));
}

function earlierCard(view) {
  const [runs, problem] = [element("ol", "earlier-runs"), element("p", "note")];
  const more = withProperties(button("quiet", words.more_earlier, read), { hidden: true });
  const card = withProperties(element("div", "card earlier", element("h3", "", words.earlier), runs, problem, more), { hidden: true });
  let before = "";

  async function read() {
    more.disabled = true;
    try {
      const answer = await askServer("earlier", { id: view.id, before });
      runs.append(...answer.runs.map((run) => earlierRow(view, run)));
      before = answer.runs.at(-1)?.number;
      problem.textContent = "";
      more.hidden = !answer.has_more;
    } catch (error) {
      problem.textContent = error.message;
      more.hidden = false;
    }
    more.disabled = false;
    card.hidden = !runs.childElementCount && more.hidden;
  }

  setTimeout(() => card.isConnected && read(), REST_BEFORE_READING);
  return card;
}
