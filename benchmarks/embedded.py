"""The embedded judge beside a plain transformers `generate` loop, on cases that share a rubric.

Both get the same weights and prompts. The loop is handed the JSON's opening and writes one token, the score,
which is the least that it could do. `--judge local:` measures the default model, in about four minutes.
"""

import argparse
import asyncio
import json
import math
import time
from collections.abc import Callable
from importlib.resources import files

import torch

from shinpan.calls import Request
from shinpan.data.cases import load_cases
from shinpan.methods.registry import methods_for
from shinpan.providers.local.loading import load_model
from shinpan.providers.local.model import LocalModel
from shinpan.providers.spec import connect
from shinpan.runner.planning import plan_of
from shinpan.suite.load import load_suite
from shinpan.suite.models import Judge

TARGET = 2
SCORES = "12345"
LEVELS = (
    "The output says the opposite of the reference, so that a customer who acts on it loses money or time.",
    "The main point is wrong, though some of the details come from the reference.",
    "The main point is right, but a condition, an amount or a date is wrong or made up.",
    "Everything stated is right, but a condition that matters to the customer is left out.",
    "Everything stated is in the reference, with every condition that matters to the customer.",
)

Probabilities = list[list[float]]  # by request and score


def demo_requests(model: str, cases: int) -> tuple[Judge, list[Request]]:
    levels = [{"score": score, "description": text} for score, text in enumerate(LEVELS, start=1)]
    criterion = {
        "name": "accuracy",
        "description": "Agrees with the reference.",
        "rubric": {"levels": levels},
    }
    suite = load_suite(files("shinpan") / "demo" / "suite.yaml", judge=model, criteria=[criterion])
    [judge] = suite.judges
    [method] = methods_for(plan_of(suite).judging, judge)
    return judge, [
        question.request for case in load_cases(suite).cases[:cases] for question in method.ask(case)
    ]


async def embedded(judge: Judge, requests: list[Request]) -> Probabilities:
    async with connect(judge) as provider:
        replies = await asyncio.gather(*map(provider.send, requests))
    weighed = [dict(reply.choices[0].alternatives) for reply in replies]
    return [[math.exp(logprobs.get(score, -math.inf)) for score in SCORES] for logprobs in weighed]


def plain(model: LocalModel, request: Request) -> list[float]:
    tokenizer = model.tokenizer
    prompt = tokenizer.apply_chat_template(request.messages, add_generation_prompt=True, tokenize=False)
    inputs = tokenizer(
        prompt + opening_of(json.loads(request.schema)), add_special_tokens=False, return_tensors="pt"
    )
    written = model.network.generate(
        **inputs.to(model.network.device),
        max_new_tokens=1,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return written.logits[0][0].softmax(-1)[tokenizer.convert_tokens_to_ids(list(SCORES))].tolist()


def opening_of(schema: dict) -> str:
    if "properties" not in schema:
        return ""
    name, inner = next(iter(schema["properties"].items()))
    return f'{{"{name}": {opening_of(inner)}'


def timed(work: Callable[[], Probabilities]) -> tuple[torch.Tensor, float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    return torch.tensor(work()), time.perf_counter() - wall, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", default="local:HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--cases", type=int, default=16, help="two calls each, up to 32")
    parser.add_argument("--float32", action="store_true", help="shows that the difference is only rounding")
    arguments = parser.parse_args()

    judge, requests = demo_requests(arguments.judge, arguments.cases)
    model = load_model(judge.model_name, int8=judge.provider == "local-int8")
    if arguments.float32:
        model.network.float()
    plain(model, requests[0])  # brings the weights into memory for both
    theirs, their_wall, their_cpu = timed(lambda: [plain(model, request) for request in requests])
    ours, our_wall, our_cpu = timed(lambda: asyncio.run(embedded(judge, requests)))

    print(f"{judge.model}, {model.network.dtype}, {len(requests)} calls")
    print(f"{'':16}{'seconds':>9}{'CPU seconds':>13}")
    print(f"{'generate loop':16}{their_wall:9.1f}{their_cpu:13.1f}")
    print(f"{'embedded judge':16}{our_wall:9.1f}{our_cpu:13.1f}")
    print(f"{'speed-up':16}{their_wall / our_wall:9.1f}{their_cpu / our_cpu:13.1f}  target {TARGET}")
    difference = (ours - theirs).abs()
    print(
        f"Difference in a score's probability: mean {difference.mean():.1e}, largest {difference.max():.1e}"
    )


if __name__ == "__main__":
    main()
