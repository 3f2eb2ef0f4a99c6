"""A gate inside a pytest suite."""

import io
from typing import Unpack

from rich.console import Console

from shinpan.api.arguments import RunOptions
from shinpan.api.running import run
from shinpan.pipeline.resolve.loading import SuiteSource
from shinpan.reports.renderers.terminal import print_result
from shinpan.result import Result


def assert_passes(suite: SuiteSource | Result, **options: Unpack[RunOptions]) -> Result:
    """Run a suite, or take a result, and fail with the decision's explanation unless the gate passes.

    `options` are those of `shinpan.run`.
    """
    __tracebackhide__ = True
    result = suite if isinstance(suite, Result) else run(suite, **options)
    if result.decision is None:
        raise AssertionError(
            "No gate applies, so nothing was tested. Give the suite a `baseline` or `gate.min`."
        )
    if result.exit_code != 0:
        explanation = io.StringIO()
        print_result(result, "en", Console(file=explanation, width=100, color_system=None))
        raise AssertionError(explanation.getvalue().strip())
    return result
