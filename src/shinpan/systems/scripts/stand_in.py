"""Makes a virtual environment that reads this Python's packages, and keeps what is installed into it.

It runs in the project's own Python. The arguments are the new folder, and the folder of the import hook.
"""

import glob
import importlib.util
import os
import re
import shutil
import site
import sys
import sysconfig
import venv
from pathlib import Path

_MOST_SCRIPT_BYTES = 2**16


def _copy_programs(own: Path, new: Path) -> None:
    """A console script names its Python, and `activate` its environment."""
    python = re.compile(re.escape(os.fsencode(own)) + rb"(?=[\\/]python)")
    for file in own.iterdir():
        if file.is_file() and not os.path.lexists(new / file.name):
            shutil.copy(file, new)
            if file.stat().st_size < _MOST_SCRIPT_BYTES and (script := file.read_bytes()).startswith(b"#!"):
                (new / file.name).write_bytes(python.sub(lambda _: os.fsencode(new), script))


def _write_pip(new: Path) -> None:
    for name in ("pip", "pip3"):
        if os.name == "nt":
            (new / f"{name}.exe").unlink(missing_ok=True)
            (new / f"{name}.cmd").write_text('@"%~dp0python.exe" -m pip %*\n')
        else:
            (new / name).write_text('#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n')
            (new / name).chmod(0o755)


if __name__ == "__main__":
    folder, hook = sys.argv[1:]
    venv.create(folder, symlinks=os.name != "nt")
    programs = Path(folder, "Scripts" if os.name == "nt" else "bin")
    if sys.prefix != sys.base_prefix:
        _copy_programs(Path(sysconfig.get_path("scripts")), programs)
    if importlib.util.find_spec("pip"):
        _write_pip(programs)
    packages = [each for each in sys.path if each in (*site.getsitepackages(), site.getusersitepackages())]
    # A Python that ignores PYTHONPATH finds the hook too, and writes no bytecode among the user's packages.
    lines = [f"import sys; sys.dont_write_bytecode = True; sys.path.insert(0, {hook!a})"]
    lines += [f"import site; site.addsitedir({each!a})" for each in packages]
    pattern = os.path.join(glob.escape(folder), "[Ll]ib", "**", "site-packages")  # noqa: PTH118
    for own in glob.glob(pattern, recursive=True):  # noqa: PTH207
        Path(own, "shared.pth").write_text("\n".join(lines) + "\n")
