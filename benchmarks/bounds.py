"""Small inputs that stand for much work: each must be done, or refused, quickly."""

import random
import resource
import tempfile
import time
from pathlib import Path

import polars as pl

from shinpan.data.files import read_table
from shinpan.errors import InputError
from shinpan.methods.metrics import MAX_ROUGE_WORDS, reference_metrics

WORDS = [
    "返金",
    "は",
    "明日",
    "の",
    "午前",
    "に",
    "口座",
    "へ",
    "振り込み",
    "ます",
    "。",
    "注文",
    "を",
    "確認",
    "し",
    "た",
    "ところ",
    "配送",
    "が",
    "遅れ",
    "て",
    "い",
]


def rouge(characters: int) -> None:
    output, reference = (
        "".join(random.Random(seed).choices(WORDS, k=characters))[:characters] for seed in (0, 1)
    )
    start = time.perf_counter()
    reference_metrics(["rouge"], output, reference)
    print(f"ROUGE on {characters:,} Japanese characters: {time.perf_counter() - start:.3f} s")


def parquet(folder: Path) -> None:
    file = folder / "cases.parquet"
    rows = pl.LazyFrame({"row": range(600)}).select(input=pl.repeat("a" * 5_000_000, pl.len()))
    rows.sink_parquet(file, row_group_size=10, statistics=False)
    start = time.perf_counter()
    try:
        read_table(file)
    except InputError as error:
        seconds = time.perf_counter() - start
        print(f"Parquet, {file.stat().st_size // 1000} kB for 3 GB: {seconds:.3f} s. {error}")


def main() -> None:
    for characters in (10, 9_000, MAX_ROUGE_WORDS):  # the first loads the libraries
        rouge(characters)
    with tempfile.TemporaryDirectory() as folder:
        parquet(Path(folder))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000} MB")


if __name__ == "__main__":
    main()
