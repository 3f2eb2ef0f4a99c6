"""No verb writes over a file that it reads. Each checks this before it calls or writes anything."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path

from shinpan.data.files import read_table
from shinpan.errors import InputError
from shinpan.reports.exports import make_folder
from shinpan.runner.plan import store_path
from shinpan.store import store_file
from shinpan.suite.load import is_suite, load_suite
from shinpan.suite.models import ModelSystem
from shinpan.suite.schema import Suite
from shinpan.text_file import FilePath

_IN_EVERY_EXPORT = {"kind", "criterion", "hash", "signature"}


def prepare_folder(folder: FilePath | None, names: Iterable[str], *inputs: object) -> None:
    """Make the folder for a verb's files, if there is one, unless a file would replace one of `inputs`."""
    check_folder(folder, names, *inputs)
    make_folder(folder)


def check_folder(folder: FilePath | None, names: Iterable[str], *inputs: object) -> None:
    """Refuse a folder in which a file of one of these `names` would replace one of `inputs`."""
    if folder:
        refuse_overwriting([Path(folder, name) for name in names], *inputs)


def refuse_overwriting(outputs: Iterable[Path], *inputs: object) -> None:
    """Refuse an output that is an input. An input is a path, a list or mapping of paths, or rows."""
    read = [path for source in inputs for path in _paths(source)]
    for output in outputs:
        for path in read:
            if _same_file(output, path):
                what = "it is an input" if output == path else f"it is the input {path}"
                raise InputError(f"{output} would be overwritten, and {what}. Choose another --out.")


def inputs_of(suite: Suite | None, store: FilePath | None = None) -> list[Path]:
    """Return a suite's files and its store's. With no suite, return those of any here or by the store."""
    place = store_path(suite, store)
    if suite is None:
        inputs = [store_file(place)]
        for folder in {Path.cwd(), place.absolute().parent}:
            for file in [*folder.glob("*.yaml"), *folder.glob("*.yml")]:
                with suppress(InputError):  # another program's YAML
                    inputs += inputs_of(load_suite(file), place) if is_suite(file) else []
        return inputs
    prompts = [
        suite.folder / file
        for keys in suite.systems.values()
        if isinstance(keys, ModelSystem)
        for file in filter(None, (keys.system_prompt, keys.prompt))
    ]
    own = (suite.own_file, suite.files, suite.prompts, prompts)
    sources = (*own, suite.data, suite.labels, store_file(place))
    return [path for source in sources for path in _paths(source)]


def refuse_replacing_all_but_exports(path: Path) -> None:
    """Guard an export with no suite named, since a stored run does not say which files it read."""
    if not path.is_file() or not path.stat().st_size:
        return
    with suppress(InputError):
        if set(read_table(path).columns) >= _IN_EVERY_EXPORT:
            return
    raise InputError(
        f"{path} would be overwritten. It is not an earlier export, so it may be an input. "
        "Choose another --out, or name the suite."
    )


def _paths(source: object) -> Iterator[Path]:
    if isinstance(source, Mapping):
        source = list(source.values())
    for each in source if isinstance(source, list | tuple) else [source]:
        if isinstance(each, str | PathLike):
            yield Path(each)


def _same_file(one: Path, other: Path) -> bool:
    """Compare through links of either kind. A folder that is yet to be made may lead back: new/../old."""
    try:
        return Path(os.path.realpath(one)).samefile(other)
    except (OSError, ValueError):
        return False
