import json
import sys
from pathlib import Path

from deepeval import evaluate
from deepeval.evaluate import AsyncConfig, DisplayConfig, ErrorConfig
from deepeval.metrics import GEval
from deepeval.models import OpenAIModel
from deepeval.test_case import LLMTestCase, SingleTurnParams

job = json.loads(Path(sys.argv[1]).read_bytes())
metric = GEval(
    name="accuracy",
    evaluation_steps=[job["criterion"]],
    evaluation_params=[SingleTurnParams.INPUT, SingleTurnParams.ACTUAL_OUTPUT],
    model=OpenAIModel("gpt-4o", api_key="none", base_url=job["base_url"], timeout=job["timeout"]),
)
report = evaluate(
    [LLMTestCase(input=case["input"], actual_output=case["output"]) for case in job["cases"]],
    [metric],
    async_config=AsyncConfig(max_concurrent=job["concurrency"]),
    display_config=DisplayConfig(show_indicator=False, print_results=False, inspect_after_run=False),
    error_config=ErrorConfig(ignore_errors=True),
)
scores = [data.score for result in report.test_results for data in result.metrics_data or ()]
print(json.dumps([score for score in scores if score is not None]))
