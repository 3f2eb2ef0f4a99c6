"""Building what is deployed: the Lambda package, the template and the dashboard."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shinpan.aws.stack import (
    ARCHIVE,
)
from shinpan.calls import digest
from shinpan.errors import ShinpanError, missing_extra
from shinpan.runner.overwriting import prepare_folder

PYTHON = "3.13"  # the template's runtime
MAX_UNZIPPED_BYTES = 250 * 2**20

_SOURCE = Path(__file__).parents[1]
_PLATFORMS = [f"manylinux{glibc}_x86_64" for glibc in ("2014", *(f"_2_{minor}" for minor in range(17, 35)))]
# All that a handler imports before it analyses.
_FOR_CALLS = ("aiohttp", "boto3", "msgspec", "pydantic", "truststore")
_LAMBDA = {  # what requirements' markers are held against, in place of this machine
    "python_version": PYTHON,
    "python_full_version": f"{PYTHON}.0",
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "extra": "",
}
_UNUSED = ("cryptography", "matplotlib", "pypdf", "typer")


def prompts_version() -> str:
    """Return a hash of all that could change a request, or how its reply is read."""
    modules = ("calls.py", "cases.py", "judgments.py", "text.py")
    files = [*_files_in(_SOURCE / "methods"), *_files_in(_SOURCE / "suite"), *map(_SOURCE.joinpath, modules)]
    return digest(*(file.read_text(encoding="utf-8") for file in sorted(files, key=Path.as_posix)))[-12:]


def build_package(folder: Path) -> Path:
    """Build the package for Lambda's platform, with the libraries' versions that are installed here."""
    copied = ("dashboard.json", "template.yaml")
    prepare_folder(folder, copied, [_SOURCE / "aws" / name for name in copied])
    try:
        for_calls = _pins(map(Requirement, _FOR_CALLS))
    except PackageNotFoundError:
        raise missing_extra("The Lambda package", "aws") from None
    for_analysis = _pins(need for need in _needs_of("shinpan") if need.name not in _UNUSED) - for_calls
    with tempfile.TemporaryDirectory() as scratch:
        outer, inner, built = Path(scratch, "outer"), Path(scratch, "inner"), Path(scratch, "package.zip")
        _install(for_calls, outer)
        _install(for_analysis, inner)
        shutil.copytree(_SOURCE, outer / "shinpan")
        _zip(inner, outer / ARCHIVE)
        if (size := sum(file.stat().st_size for file in _files_in(outer))) > MAX_UNZIPPED_BYTES:
            raise ShinpanError(
                f"The package is {size // 2**20} MB, past Lambda's limit. "
                "Install shinpan with constraints.txt."
            )
        _zip(outer, built)
        # CloudFormation updates a function only when its package has a new name.
        content = hashlib.sha256(built.read_bytes()).hexdigest()[:8]
        package = Path(shutil.move(built, folder / f"shinpan-{prompts_version()}-{content}.zip"))
    shutil.copy(_SOURCE / "aws" / "dashboard.json", folder)
    template = (_SOURCE / "aws" / "template.yaml").read_text(encoding="utf-8")
    (folder / "template.yaml").write_text(
        template.replace("shinpan-package.zip", package.name), encoding="utf-8"
    )
    return package


def _pins(needs: Iterable[Requirement]) -> set[str]:
    """Return `name==version` for these distributions and all that they need."""
    pins, wanted = set(), list(needs)
    while wanted:
        need = wanted.pop()
        name = canonicalize_name(need.name)
        try:
            pin = f"{name}=={distribution(name).version}"
        except PackageNotFoundError:
            if not need.marker:
                raise
            pins.add(f"{name}{need.specifier}")  # Lambda needs it and this machine does not
            continue
        if pin not in pins:
            pins.add(pin)
            wanted += _needs_of(name)
    return pins


def _needs_of(name: str) -> list[Requirement]:
    needs = map(Requirement, distribution(name).requires or ())
    return [need for need in needs if not need.marker or need.marker.evaluate(_LAMBDA)]


def _install(pins: Iterable[str], target: Path) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    command += ["--target", str(target), "--python-version", PYTHON]
    command += [f"--platform={each}" for each in _PLATFORMS]
    done = subprocess.run([*command, *sorted(pins)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise ShinpanError(f"pip could not fetch the libraries for Lambda. It said:\n{done.stderr[-2000:]}")


def _files_in(folder: Path) -> Iterator[Path]:
    for file in sorted(folder.rglob("*")):
        if file.is_file() and not {"__pycache__", "tests"} & set(file.relative_to(folder).parts):
            yield file


def _zip(folder: Path, archive: Path) -> None:
    with zipfile.ZipFile(archive, "w") as zipped:
        for file in _files_in(folder):
            entry = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            entry.external_attr = 0o100644 << 16  # Lambda runs as another user, who must be able to read it
            method = zipfile.ZIP_STORED if file.name == ARCHIVE else zipfile.ZIP_DEFLATED
            zipped.writestr(entry, file.read_bytes(), method)
