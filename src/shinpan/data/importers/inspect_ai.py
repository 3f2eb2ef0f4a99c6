"""Inspect's logs, in .eval or .json format."""

import io
import math
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shinpan.data.cells import number_in
from shinpan.data.files import parse_json
from shinpan.data.importers import Imported, ToolCriterion, ToolScore, from_scores
from shinpan.data.table import MAX_FILE_BYTES, TableError, check_size
from shinpan.text_file import read_bytes

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

TOOL = "Inspect"

_MEAN = "mean"
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partial, incorrect, no answer
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def _majority(values: Sequence[float]) -> float | None:
    commonest = statistics.mode(values)
    return commonest if 2 * values.count(commonest) > len(values) else None


# Inspect's reducers, which make one score of a sample's epochs.
_OF_VALUES: dict[str, Callable[[Sequence[float]], float | None]] = {
    "max": max,
    "median": statistics.median,
    "mode": statistics.mode,
    "majority": _majority,
}
# Of how many epochs were right, how many there were, and the k in the reducer's name.
_OF_COUNTS: dict[str, Callable[[int, int, int], float | None]] = {
    "at_least": lambda right, all, k: float(right >= k),
    "pass_at": lambda right, all, k: 1 - math.comb(all - right, k) / math.comb(all, k) if k <= all else None,
    "pass_k": lambda right, all, k: math.comb(right, k) / math.comb(all, k) if k <= all else None,
}


class _Score(Struct):
    value: object = None
    explanation: str | None = None


class _Sample(Struct):
    id: int | str
    epoch: int = 1
    input: object = None
    target: object = None
    output: dict[str, object] = {}
    scores: dict[str, _Score] | None = None
    error: dict[str, object] | None = None


class _Scorer(Struct):
    name: str
    options: dict[str, object] | None = None


class _Dataset(Struct):
    sample_ids: list[int | str] | None = None


class _EvalConfig(Struct):
    epochs: int | None = None
    epochs_reducer: list[str] | None = None


class _Eval(Struct):
    model: str
    dataset: _Dataset
    config: _EvalConfig = msgspec.field(default_factory=_EvalConfig)
    scorers: list[_Scorer] | None = None


class _ReducedScore(_Score):
    sample_id: int | str | None = None


class _Reduction(Struct):
    scorer: str
    reducer: str | None = None
    samples: list[_ReducedScore] = []


class _Log(Struct):
    eval: _Eval
    reductions: list[_Reduction] | None = None
    samples: list[_Sample] | None = None


def detect(content: object) -> bool:
    return isinstance(content, dict) and isinstance(content.get("eval"), dict) and "task" in content["eval"]


def rows(log: object) -> Imported:
    typed = msgspec.convert(log, _Log)
    scores, config = list(_epoch_scores(typed)), typed.eval.config
    by_sample = defaultdict(list)
    for score in scores:
        by_sample[score.criterion, score.test].append(score)
    epochs = config.epochs or max(map(len, by_sample.values()), default=1)
    reducers = (config.epochs_reducer if epochs > 1 else None) or [_MEAN]
    # The mean is what the analysis takes of repeats, so those stay as they are.
    main, kept = (_MEAN, scores) if _MEAN in reducers else (reducers[0], [])
    logged, criteria = _logged_reductions(typed, reducers), {}
    for (criterion, test), own in by_sample.items():
        values = [None if each.failed else each.score for each in own] + [None] * (epochs - len(own))
        for reducer in reducers:
            name = criterion if reducer == main else f"{criterion} ({reducer})"
            criteria[name] = ToolCriterion(
                name,
                weight=float(reducer == main),
                reducer=_MEAN if reducer == _MEAN else f"{reducer} ({epochs} epochs)",
            )
            if reducer != _MEAN:
                value = _reduced(reducer, values, logged.get((criterion, reducer, test)))
                typical = next((each for each in own if each.score == value), own[0])
                kept.append(replace(typical, criterion=name, score=value, failed=value is None))
    return from_scores(TOOL, kept, criteria.values())


def read_archive(path: Path) -> dict[str, object]:
    """Read an .eval file as the document that the JSON format holds."""
    try:
        with zipfile.ZipFile(io.BytesIO(read_bytes(path, MAX_FILE_BYTES))) as archive:
            check_size(sum(part.file_size for part in archive.infolist()))
            names = dict.fromkeys(archive.namelist())
            first = "header.json" if "header.json" in names else "_journal/start.json"
            header = parse_json(archive.read(first))
            samples = [parse_json(archive.read(name)) for name in names if name.startswith("samples/")]
            reductions = parse_json(archive.read("reductions.json")) if "reductions.json" in names else None
    except (zipfile.BadZipFile, ZstdError, KeyError) as error:
        raise TableError(
            f"not a readable Inspect log ({error}). Copy it again, or convert it to JSON."
        ) from None
    return {**(header if isinstance(header, dict) else {}), "samples": samples, "reductions": reductions}


def _epoch_scores(typed: _Log) -> Iterator[ToolScore]:
    samples = sorted(typed.samples or (), key=lambda sample: sample.epoch)
    # A run that was cancelled lacks its last samples, and they must count as missing.
    ran = {sample.id for sample in samples}
    samples += [_Sample(id) for id in typed.eval.dataset.sample_ids or () if id not in ran]
    judges = {each.name: (each.options or {}).get("model") for each in typed.eval.scorers or ()}
    values = [_values(sample.scores or {}) for sample in samples]
    criteria = dict.fromkeys(key for each in values for key in each)
    for sample, scored in zip(samples, values, strict=True):
        for scorer, part in criteria:
            score = scored.get((scorer, part), _Score())
            reason = score.explanation or str((sample.error or {}).get("message", ""))[-500:]
            yield ToolScore(
                test=str(sample.id),
                named_by_user=isinstance(sample.id, str),
                system=typed.eval.model,
                criterion=_criterion(scorer, part),
                judge=str(judges[scorer]) if judges.get(scorer) else None,
                score=_number(score.value),
                failed=_number(score.value) is None or reason.startswith("Grade not found"),
                reason=reason,
                input=_without_ids(sample.input),
                output=sample.output.get("completion"),
                reference=sample.target,
            )


def _values(scores: Mapping[str, _Score]) -> dict[tuple[str, str], _Score]:
    """Return the scores by scorer and part: a scorer may give a dictionary of several values."""
    return {
        (scorer, part): _Score(value, score.explanation)
        for scorer, score in scores.items()
        for part, value in (score.value.items() if isinstance(score.value, dict) else [("", score.value)])
    }


def _criterion(scorer: str, part: str) -> str:
    return f"{scorer}/{part}" if part else scorer


def _number(value: object) -> object:
    """Read a score as Inspect does. It marks a sample that it could not score with NaN."""
    if isinstance(value, str):
        number = _GRADES.get(value, _WORDS.get(value.lower(), number_in(value)))
        return value if number is None else number
    if isinstance(value, int | float):
        return None if math.isnan(value) else float(value)
    return value


def _without_ids(input: object) -> object:
    """Drop the messages' ids, which are new in every run and would keep a case's inputs from matching."""
    if not isinstance(input, list):
        return input
    return [
        {key: each[key] for key in each if key not in ("id", "source")} if isinstance(each, dict) else each
        for each in input
    ]


def _logged_reductions(log: _Log, reducers: Sequence[str]) -> dict[tuple[str, str, str], object]:
    """Return, by criterion, reducer and sample, what Inspect itself made of the epochs."""
    return {
        (_criterion(*key), each.reducer or reducers[0], str(sample.sample_id)): _number(score.value)
        for each in log.reductions or ()
        for sample in each.samples
        for key, score in _values({each.scorer: sample}).items()
    }


def _reduced(reducer: str, epochs: Sequence[object], logged: object) -> object:
    """Reduce a sample's epochs. The log's own value comes first, since it follows a custom reducer too.

    Where an epoch has no score the sample has none, unless no score of that epoch would have changed it.
    """
    known = [value for value in epochs if isinstance(value, float)]
    if logged is not None and None not in epochs:
        return logged
    if len(known) == len(epochs):
        return _computed(reducer, known)
    if not known or not _is_built_in(reducer) or not all(0 <= value <= 1 for value in known):
        return None
    least, most = (
        _computed(reducer, [value if isinstance(value, float) else end for value in epochs])
        for end in (0.0, 1.0)
    )
    return least if least == most and logged in (None, least) else None


def _name_and_k(reducer: str) -> tuple[str, str]:
    """Split `inspect_ai/pass_at_2` into pass_at and 2."""
    name, *k = re.split(r"_(\d{1,6})$", reducer.removeprefix("inspect_ai/"))
    return name, "".join(k)


def _is_built_in(reducer: str) -> bool:
    name, k = _name_and_k(reducer)
    return name in (_OF_COUNTS if k else _OF_VALUES)


def _computed(reducer: str, values: Sequence[float]) -> float | None:
    if not _is_built_in(reducer):
        raise TableError(
            f"its epochs are reduced by '{reducer}', and the log does not hold the reduced scores. "
            "Run `inspect score` on the log, or use one of Inspect's own reducers."
        )
    name, k = _name_and_k(reducer)
    if not k:
        return _OF_VALUES[name](values)
    return _OF_COUNTS[name](sum(value >= 1 for value in values), len(values), int(k))
