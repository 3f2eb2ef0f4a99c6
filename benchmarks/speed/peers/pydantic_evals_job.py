import json
import sys
from pathlib import Path

from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import LLMJudge

job = json.loads(Path(sys.argv[1]).read_bytes())
client = AsyncOpenAI(base_url=job["base_url"], api_key="none", timeout=job["timeout"], max_retries=4)
model = OpenAIChatModel("judge", provider=OpenAIProvider(openai_client=client))
judge = LLMJudge(job["criterion"], model, include_input=True, score={"evaluation_name": "s"}, assertion=False)
outputs = {case["input"]: case["output"] for case in job["cases"]}


async def recorded(question):
    return outputs[question]


cases = [Case(name=case["id"], inputs=case["input"]) for case in job["cases"]]
dataset = Dataset(name="job", cases=cases, evaluators=[judge])
report = dataset.evaluate_sync(recorded, max_concurrency=job["concurrency"], progress=False)
print(json.dumps([case.scores["s"].value for case in report.cases if "s" in case.scores]))
