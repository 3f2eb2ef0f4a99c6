"""Inspect's logs, in .eval or .json format."""

import io
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from shinpan.data.formats.documents import parse_json
from shinpan.data.formats.size_limits import MAX_FILE_BYTES, check_size
from shinpan.data.importers.scores import ToolScore
from shinpan.data.table_errors import TableError
from shinpan.text_file import read_bytes

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partial, incorrect, no answer


class _InspectScore(Struct):
    value: object = None
    explanation: str | None = None


class _InspectSample(Struct):
    id: int | str
    epoch: int = 1
    input: object = None
    target: object = None
    output: dict[str, object] = {}
    scores: dict[str, _InspectScore] | None = None
    error: dict[str, object] | None = None


class _Scorer(Struct):
    name: str
    options: dict[str, object] | None = None


class _Dataset(Struct):
    sample_ids: list[int | str] | None = None


class _Eval(Struct):
    model: str
    dataset: _Dataset
    scorers: list[_Scorer] | None = None


class _Log(Struct):
    eval: _Eval
    samples: list[_InspectSample] | None = None


def read_archive(path: Path) -> dict[str, object]:
    """An .eval file as the document that the JSON format holds."""
    try:
        with zipfile.ZipFile(io.BytesIO(read_bytes(path, MAX_FILE_BYTES))) as archive:
            check_size(sum(part.file_size for part in archive.infolist()), MAX_FILE_BYTES)
            names = dict.fromkeys(archive.namelist())
            first = "header.json" if "header.json" in names else "_journal/start.json"
            header = parse_json(archive.read(first))
            samples = [parse_json(archive.read(name)) for name in names if name.startswith("samples/")]
    except (zipfile.BadZipFile, ZstdError, KeyError) as error:
        raise TableError(
            f"not a readable Inspect log ({error}). Copy it again, or convert it to JSON."
        ) from None
    return {**(header if isinstance(header, dict) else {}), "samples": samples}


def scores_in(log: object) -> Iterator[ToolScore]:
    typed = msgspec.convert(log, _Log)
    samples = sorted(typed.samples or (), key=lambda sample: sample.epoch)
    # A run that was cancelled lacks its last samples, and they must count as missing.
    ran = {sample.id for sample in samples}
    samples += [_InspectSample(id) for id in typed.eval.dataset.sample_ids or () if id not in ran]
    judges = {each.name: (each.options or {}).get("model") for each in typed.eval.scorers or ()}
    values = [_values(sample.scores or {}) for sample in samples]
    criteria = dict.fromkeys(key for each in values for key in each)
    for sample, scored in zip(samples, values, strict=True):
        for scorer, part in criteria:
            score = scored.get((scorer, part), _InspectScore())
            reason = score.explanation or str((sample.error or {}).get("message", ""))[-500:]
            yield ToolScore(
                test=str(sample.id),
                named_by_user=isinstance(sample.id, str),
                system=typed.eval.model,
                criterion=f"{scorer}/{part}" if part else scorer,
                judge=str(judges[scorer]) if judges.get(scorer) else None,
                score=_number(score.value),
                failed=(scorer, part) not in scored or reason.startswith("Grade not found"),
                reason=reason,
                input=_without_ids(sample.input),
                output=sample.output.get("completion"),
                reference=sample.target,
            )


def _values(scores: Mapping[str, _InspectScore]) -> dict[tuple[str, str], _InspectScore]:
    """By scorer and part: a scorer may give a dictionary of several values."""
    return {
        (scorer, part): _InspectScore(value, score.explanation)
        for scorer, score in scores.items()
        for part, value in (score.value.items() if isinstance(score.value, dict) else [("", score.value)])
    }


def _number(value: object) -> object:
    if isinstance(value, int | float):
        return float(value)
    return _GRADES.get(value, value) if isinstance(value, str) else value


def _without_ids(input: object) -> object:
    """Messages get new ids in every run, which would keep one case's inputs from matching."""
    if not isinstance(input, list):
        return input
    return [
        {key: each[key] for key in each if key not in ("id", "source")} if isinstance(each, dict) else each
        for each in input
    ]
