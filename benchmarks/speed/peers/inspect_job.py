import json
import math
import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import GenerateConfig, ModelOutput, get_model
from inspect_ai.scorer import model_graded_qa, value_to_float
from inspect_ai.solver import solver

job = json.loads(Path(sys.argv[1]).read_bytes())
config = GenerateConfig(max_connections=job["concurrency"], attempt_timeout=job["timeout"], max_retries=4)
model = get_model("openai-api/loopback/judge", base_url=job["base_url"], api_key="none", config=config)


@solver
def recorded():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("recorded", state.metadata["output"])
        return state

    return solve


samples = [
    Sample(case["input"], target=job["criterion"], id=case["id"], metadata={"output": case["output"]})
    for case in job["cases"]
]
task = inspect_ai.Task(samples, solver=recorded(), scorer=model_graded_qa(model=model, partial_credit=True))
(log,) = inspect_ai.eval(task, model=model, display="none", fail_on_error=False)
scores = [value_to_float()(score.value) for sample in log.samples for score in (sample.scores or {}).values()]
print(json.dumps([score for score in scores if not math.isnan(score)]))
