"""LLM-as-a-judge evaluation that ends in a decision you can trust."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shinpan.api.align import align
    from shinpan.api.audit import audit
    from shinpan.api.doctor import doctor
    from shinpan.api.drift import drift
    from shinpan.api.explain import explain
    from shinpan.api.recorded import analyze
    from shinpan.api.running import arun, dry_run, run
    from shinpan.audit_result import Audit
    from shinpan.calls import Request
    from shinpan.errors import InputError, ShinpanError
    from shinpan.result import Result

__all__ = [
    "Audit",
    "InputError",
    "Request",
    "Result",
    "ShinpanError",
    "align",
    "analyze",
    "arun",
    "audit",
    "doctor",
    "drift",
    "dry_run",
    "explain",
    "run",
]

# Each name is imported on first use, so that `import shinpan` and `shinpan --help` stay quick.
_HOMES = {
    "Audit": "audit_result",
    "InputError": "errors",
    "Request": "calls",
    "Result": "result",
    "ShinpanError": "errors",
    "align": "api.align",
    "analyze": "api.recorded",
    "arun": "api.running",
    "audit": "api.audit",
    "doctor": "api.doctor",
    "drift": "api.drift",
    "dry_run": "api.running",
    "explain": "api.explain",
    "run": "api.running",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'shinpan' has no attribute '{name}'")
    return getattr(import_module(f"shinpan.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
