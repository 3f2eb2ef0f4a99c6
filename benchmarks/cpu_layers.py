"""How fast the embedded model reads and writes on this CPU, in each of its forms. It needs 15 GB."""

import time

import torch
from transformers import AutoModelForCausalLM, DynamicCache

from shinpan.providers.local import DEFAULT_MODEL
from shinpan.providers.local.loading import compute_in_float32, compute_in_int8

FORMS = {"a float32 copy": torch.nn.Module.float, "widened": compute_in_float32, "8-bit": compute_in_int8}
SHAPES = {"reading": (1, 200), "writing one reply": (1, 1), "writing 16 replies": (16, 1)}  # rows and tokens


def tokens_a_second(network: torch.nn.Module, rows: int, tokens: int) -> float:
    """At the fastest of three passes."""
    seconds = []
    for _ in range(3):
        given, start = torch.randint(100, 10_000, (rows, tokens)), time.perf_counter()
        network(given, cache=DynamicCache(), use_cache=True, logits_to_keep=1)
        seconds.append(time.perf_counter() - start)
    return rows * tokens / min(seconds)


@torch.inference_mode()
def main() -> None:
    print(f"{'':16}{'seconds to load':>20}", *(f"{name:>20}" for name in SHAPES), sep="")
    for name, convert in FORMS.items():
        start = time.perf_counter()
        network = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype="auto")
        convert(network)
        figures = [
            time.perf_counter() - start,
            *(tokens_a_second(network, *each) for each in SHAPES.values()),
        ]
        print(f"{name:16}", *(f"{figure:20.1f}" for figure in figures), sep="", flush=True)
        del network


if __name__ == "__main__":
    main()
