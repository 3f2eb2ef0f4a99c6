"""shinpan beside pydantic-evals, Inspect, DeepEval and promptfoo, on the same jobs and loopback server.

The peers are installed in an environment of their own. Then everything runs in a Linux network namespace
that has only loopback, so no tool can reach a real service.
"""

import argparse
import subprocess
import sys
import tempfile
import venv
from dataclasses import replace
from pathlib import Path

from benchmarks.speed.jobs import PEER_SCRIPTS, open_bench
from benchmarks.speed.parts import PARTS, WITH_PEERS
from tests.support.namespace import on_loopback_only

PROMPTFOO = "promptfoo@0.126.0"


def install_peers(folder: Path) -> None:
    if not (folder / "bin" / "deepeval").exists():
        venv.create(folder, with_pip=True)
        subprocess.run(
            [folder / "bin" / "pip", "install", "-qr", PEER_SCRIPTS / "requirements.txt"], check=True
        )


def install_promptfoo(folder: Path) -> None:
    """It needs Node.js 22.22 or later on the PATH."""
    if not (folder / "node_modules/.bin/promptfoo").exists():
        options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        subprocess.run(["npm", "install", *options, PROMPTFOO], check=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=list(PARTS), help=f"of {', '.join(PARTS)}; all by default"
    )
    parser.add_argument("--peers", type=Path, default=Path(tempfile.gettempdir(), "shinpan-peers"))
    parser.add_argument(
        "--beside", type=Path, help="a checkout of another version, to measure after this one"
    )
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no part is called {unknown.pop()}")
    if not options.isolated:
        if WITH_PEERS.intersection(options.parts):
            install_peers(options.peers)
        if "promptfoo" in options.parts:
            install_promptfoo(options.peers)
        again = on_loopback_only(sys.executable, "-m", __package__, "--isolated", *sys.argv[1:])
        sys.exit(subprocess.run(again, check=False).returncode)
    print("| Figure | Measured | Target |\n|---|---|---|", flush=True)
    with open_bench(options.peers.absolute() / "bin" / "python") as bench:
        for part in options.parts:
            for row in PARTS[part](bench):
                print(f"| {' | '.join(row)} |", flush=True)
            for figure, *rest in (
                PARTS[part](replace(bench, checkout=options.beside)) if options.beside else ()
            ):
                print(f"| {figure}, in {options.beside.name} | {' | '.join(rest)} |", flush=True)


if __name__ == "__main__":
    main()
