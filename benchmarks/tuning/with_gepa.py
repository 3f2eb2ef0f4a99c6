"""GEPA's search in place of ours, on the same parts, with as many calls. It needs `pip install gepa`."""

import asyncio
from pathlib import Path

import gepa

from shinpan.analysis.audit import differing_and_agreeing
from shinpan.commands.align import plan_alignment
from shinpan.methods.prompting import request_to
from shinpan.runner.session import Session
from shinpan.suite.load import load_suite
from shinpan.suite.schema import Rubric
from shinpan.tuning.align import RubricTrials


class Adapter:
    """GEPA calls this from its own thread."""

    propose_new_texts = None

    def __init__(self, trials, parts, wait):
        self.trials, self.parts, self.wait = trials, parts, wait

    def evaluate(self, batch, candidate, capture_traces=False):
        ids = {case.id for case in batch}
        part = next(each for each in (self.parts.learn.only(ids), self.parts.choose.only(ids)) if each.cases)
        table = self.wait(self.trials.judged(Rubric(guidelines=[candidate["guidelines"]]), part))
        scores, labels = (dict(each.select("id", "score").rows()) for each in (table, part.labels))
        differing, _ = differing_and_agreeing(table, part.labels, self.trials.plan.rules)
        notes = {each.id: each.note for each in differing}
        traces = [
            {
                "Inputs": f"{case.input}\nReply: {case.outputs['output'].text}",
                "Generated Outputs": f"{scores[case.id]:.0f}",
                "Feedback": f"People scored it {labels[case.id]:g}. {notes.get(case.id) or ''}",
            }
            for case in batch
        ]
        closeness = [1 - abs(scores[case.id] - labels[case.id]) for case in batch]
        return gepa.EvaluationBatch(traces, closeness, traces)

    def make_reflective_dataset(self, candidate, evaluated, components):
        return {"guidelines": evaluated.trajectories}


def aligned_by_gepa(suite: dict, store: Path) -> str:
    planned = plan_alignment(load_suite(suite), store, None, None)
    parts = planned.parts

    async def search() -> str:
        loop = asyncio.get_running_loop()

        def wait(work):
            return asyncio.run_coroutine_threadsafe(work, loop).result()

        async with Session.open(planned.plan) as session:
            trials = RubricTrials(session, planned.plan, planned.criterion)
            teacher = session.teacher.changed(max_tokens=600)

            def reflect(prompt: str) -> str:
                # Left to itself, a small model writes on until it is cut off.
                role = "You improve instructions. Write only the new instruction, in at most 120 words."
                request = request_to(teacher, role, prompt, None)
                return wait(session.ask(teacher, request, lambda reply: reply.text))

            found = await asyncio.to_thread(
                gepa.optimize,
                {"guidelines": "Judge whether the reply is fit to send."},
                list(parts.learn.cases),
                list(parts.choose.cases),
                Adapter(trials, parts, wait),
                reflection_lm=reflect,
                max_metric_calls=2 * len(parts.learn.cases) + 4 * len(parts.choose.cases),
                raise_on_exception=False,
            )
            best = found.best_candidate["guidelines"]
            measured = await trials.measured(Rubric(guidelines=[best]), parts.test)
            return f"{best}\n{measured}\n{session.budget.usage}"

    return asyncio.run(search())
