"""A stand-in for GitHub's runner, which fills in the Action's expressions and runs its shell steps."""

import json
import os
import re
import subprocess
import sys
from functools import reduce
from pathlib import Path

from shinpan.suite.yaml_file import read_yaml

ROOT = Path(__file__).parents[3]
ACTION = read_yaml(ROOT / "action.yml")
SHELL_STEPS = {step["id"]: step for step in ACTION["runs"]["steps"] if "run" in step}


class Job:
    """One job in `folder`. Jobs that share `temporary` share a store, as they would through the cache."""

    def __init__(self, folder, temporary, server, event, inputs, **variables):
        self.folder, self.outputs, self.log, self.code = folder, temporary / "outputs", "", 0
        (temporary / "event.json").write_text(json.dumps(event))
        self.contexts = {"github": {"event": event, "token": "can-write", "run_id": 7}, "steps": {}}
        defaults = {name: self.filled(each.get("default", "")) for name, each in ACTION["inputs"].items()}
        # This Python has shinpan, so the install step fetches nothing.
        self.contexts["inputs"] = defaults | {"python": sys.executable} | inputs
        self.variables = {
            "RUNNER_TEMP": str(temporary),
            "GIT_CONFIG_GLOBAL": str(temporary / "gitconfig"),
            "GITHUB_SERVER_URL": server,
            "GITHUB_API_URL": server,
            "GITHUB_REPOSITORY": "team/app",
            "GITHUB_SHA": "merge",
            "GITHUB_EVENT_PATH": str(temporary / "event.json"),
            "GITHUB_STEP_SUMMARY": str(temporary / "summary"),
            "GITHUB_OUTPUT": str(self.outputs),
            **variables,
        }

    def filled(self, template):
        def value(path):
            return reduce(lambda found, name: (found or {}).get(name), path.strip().split("."), self.contexts)

        def first(expression):
            return str(next(filter(None, map(value, expression[1].split("||"))), ""))

        return re.sub(r"\$\{\{(.*?)\}\}", first, template)

    def step(self, name):
        """Run one step, and return its outputs."""
        step = SHELL_STEPS[name]
        self.outputs.write_text("")
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", step["run"]],
            env=os.environ | self.variables | {key: self.filled(each) for key, each in step["env"].items()},
            cwd=self.folder,
            capture_output=True,
            text=True,
        )
        self.log, self.code = self.log + done.stdout + done.stderr, done.returncode
        assert self.code == 0 or name == "gate", self.log
        outputs = dict(line.split("=", 1) for line in self.outputs.read_text().splitlines())
        self.contexts["steps"][name] = {"outputs": outputs}
        return outputs

    def run(self):
        """Run every step, and return the exit code, the decision and the log."""
        outputs = {name: self.step(name) for name in SHELL_STEPS}
        return self.code, outputs["publish"]["decision"], self.log
