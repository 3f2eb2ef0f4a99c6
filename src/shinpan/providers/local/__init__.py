"""The `local:` provider. It carries requests from the event loop to the thread that runs the model."""

import asyncio
import contextlib
import dataclasses
import queue
import threading
import time
from collections.abc import AsyncIterator
from concurrent.futures import Future, InvalidStateError
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from shinpan.calls import Failure, Outcome, Request
from shinpan.errors import InputError, missing_extra
from shinpan.providers.spec import Calibration, ProviderSpec, Steps
from shinpan.suite.models import Model

DEFAULT_MODEL = "ibm-granite/granite-3.3-2b-instruct"
# Fitted by benchmarks/calibration.py. Fit it again if the model or a prompt in `calibrated` changes.
# Under its own prompt, a checklist's yes and no need no correction.
_CALIBRATIONS = {"score": Calibration(leniency=2.0), "checklist": Calibration()}
_GATHER_SECONDS = 0.02  # requests that are sent together get this long to join one batch
_STOP_SECONDS = 3  # the model stops within one layer; a download is left to be resumed
# Models take turns. Each uses every core, so two at once would mostly wait for each other's threads.
_HARDWARE = threading.Lock()

_Queued = tuple[Request, Future[Outcome]]


class _LocalProvider:
    """Answers whatever has queued up as one batch. The model is loaded by the first request.

    `model.timeout` does not apply: `max_tokens` bounds the work, and a retry would only repeat it.
    """

    def __init__(self, model_name: str, *, timed: bool = False, int8: bool = False) -> None:
        self._int8 = int8
        self._timed = timed
        self._model_name = model_name
        self._jobs: queue.SimpleQueue[_Queued | None] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._work, name="shinpan-local", daemon=True)
        self._thread.start()

    async def send(self, request: Request) -> Outcome:
        future: Future[Outcome] = Future()
        self._jobs.put((request, future))
        return await asyncio.wrap_future(future)

    async def close(self) -> None:
        self._closed.set()
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join, _STOP_SECONDS)

    def _work(self) -> None:
        while (first := self._jobs.get()) and not self._closed.wait(_GATHER_SECONDS):
            with _HARDWARE:
                queued = [first, *(self._jobs.get() for _ in range(self._jobs.qsize()))]
                if jobs := [job for job in queued if job and not job[1].cancelled()]:
                    self._answer(jobs)

    def _answer(self, jobs: list[_Queued]) -> None:
        try:
            from shinpan.providers.local.loading import load_model

            loaded = load_model(self._model_name, int8=self._int8)
        except Exception as error:
            message = (
                f"Cannot load '{self._model_name}' from a folder or the Hugging Face Hub. {_brief(error)}"
            )
            _settle(jobs, Failure("unknown_model", message))
            return
        started = time.perf_counter()  # a latency holds neither the loading nor the wait in the queue
        try:
            for index, outcome in loaded.answer([request for request, _ in jobs], self._closed):
                seconds = time.perf_counter() - started if self._timed else None
                _settle([jobs[index]], replace(outcome, seconds=seconds))
        except Exception as error:  # such as running out of memory
            _settle(jobs, Failure("server_error", _brief(error)))


def _settle(jobs: list[_Queued], outcome: Outcome) -> None:
    for _, future in jobs:
        with contextlib.suppress(InvalidStateError):  # answered already, or cancelled
            future.set_result(outcome)


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _LocalSpec(ProviderSpec):
    int8: bool = False

    def check_ready(self, model: Model) -> None:
        if not all(find_spec(name) for name in ("llguidance", "torch", "transformers")):
            raise missing_extra(f"The {model.role} '{model.model}'", "local")
        if model.model_name.startswith((".", "/", "~")) and not Path(model.model_name).is_dir():
            raise InputError(
                f"The {model.role} '{model.model}' names no folder. Give the model folder's full path."
            )
        for key in ("base_url", "parameters"):
            if getattr(model, key):
                raise InputError(
                    f"The {model.role} '{model.model}' runs in this process and takes no `{key}`. "
                    "Remove the key, or use `openai:` for a model behind a server."
                )

    def download_note(self, model_name: str) -> str | None:
        if Path(model_name).is_dir():
            return None
        size = "5 GB" if model_name == DEFAULT_MODEL else "the model"
        return f"It needs the `local` extra. The first run downloads {size}, unless you have it already."

    @contextlib.asynccontextmanager
    async def connect(self, model: Model, step_downs: Steps) -> AsyncIterator[_LocalProvider]:
        provider = _LocalProvider(model.model_name, timed=model.is_system, int8=self.int8)
        try:
            yield provider
        finally:
            await provider.close()


SPEC = _LocalSpec(
    is_free=lambda model_name, base_url: True,
    embedded=True,
    reasons_by_default=False,
    default_model=DEFAULT_MODEL,
    calibrations={DEFAULT_MODEL: _CALIBRATIONS},
)
# Rounding changes its answers a little, so `local-int8:` has a name and request keys of its own.
INT8_SPEC = dataclasses.replace(SPEC, int8=True)
