"""LLM-as-a-judge evaluation that ends in a decision you can trust."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shinpan.audit_result import Audit
    from shinpan.calls import Request
    from shinpan.commands.align import align
    from shinpan.commands.analyze import analyze
    from shinpan.commands.audit import audit, drift
    from shinpan.commands.compare import compare, pin
    from shinpan.commands.doctor import doctor
    from shinpan.commands.explain import explain
    from shinpan.commands.history import history
    from shinpan.commands.make_cases import amake_cases, make_cases
    from shinpan.commands.run import arun, dry_run, run
    from shinpan.errors import InputError, ShinpanError
    from shinpan.result import Result

__all__ = [
    "Audit",
    "InputError",
    "Request",
    "Result",
    "ShinpanError",
    "align",
    "amake_cases",
    "analyze",
    "arun",
    "audit",
    "compare",
    "doctor",
    "drift",
    "dry_run",
    "explain",
    "history",
    "make_cases",
    "pin",
    "run",
]

# Each name is imported on first use, so that `import shinpan` and `shinpan --help` stay quick.
_HOMES = {
    "Audit": "audit_result",
    "InputError": "errors",
    "Request": "calls",
    "Result": "result",
    "ShinpanError": "errors",
    "align": "commands.align",
    "amake_cases": "commands.make_cases",
    "analyze": "commands.analyze",
    "arun": "commands.run",
    "audit": "commands.audit",
    "compare": "commands.compare",
    "doctor": "commands.doctor",
    "drift": "commands.audit",
    "dry_run": "commands.run",
    "explain": "commands.explain",
    "history": "commands.history",
    "make_cases": "commands.make_cases",
    "pin": "commands.compare",
    "run": "commands.run",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'shinpan' has no attribute '{name}'")
    return getattr(import_module(f"shinpan.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
