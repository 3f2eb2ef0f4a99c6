"""The judge that `init` writes into a suite, and what it says about that choice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shinpan.providers.spec import PROVIDERS, provider_spec, with_default_model
from shinpan.suite.models import Model

_EMBEDDED = "local:"
_TO_CHANGE = "To change it, edit `judge` in the suite, or add --judge PROVIDER:MODEL --force."


@dataclass(frozen=True)
class ChosenJudge:
    keys: dict[str, str]
    notes: tuple[str, ...] = ()


def choose_judge(
    named: Mapping[str, str | None] | None, models: Sequence[str], model_url: str | None
) -> ChosenJudge:
    """Return the judge that the user named, or one that the systems' own key and server can reach.

    Cases are never sent to a provider that the command did not name, so with no model the judge is embedded.
    """
    if named:
        keys = {key: value for key, value in named.items() if value}
        return ChosenJudge(keys, _download_notes(keys.get("model", "")))
    systems = [Model(model=with_default_model(each), base_url=model_url) for each in models]
    # What names no model is refused with the rest of the suite, and should not be blamed on the judge.
    systems = [each for each in systems if each.provider in PROVIDERS]
    systems = [each for each in systems if not provider_spec(each.provider).takes_function]
    served = [each for each in systems if not provider_spec(each.provider).embedded]
    if not served:
        judge = f"{systems[0].provider}:" if systems else _EMBEDDED
        weak = "No --judge was given, so this is the small embedded one. It finds only gross errors."
        is_tested = with_default_model(judge) in (each.model for each in systems)
        own = ["It is also under test, and a judge may favour its own outputs."] * is_tested
        return ChosenJudge({"model": judge}, (weak, *own, *_download_notes(judge), _TO_CHANGE))
    for system in served:
        if judge := _another_model(system, systems):
            why = (
                f"No --judge was given, so it is from the provider of {system.model}, and takes the same key."
            )
            bias = "A judge may favour the models of its own family."
            return ChosenJudge({"model": judge}, (why, bias, _TO_CHANGE))
    keys = {"model": served[0].model} | ({"base_url": model_url} if model_url else {})
    why = "No --judge was given, so it is a model under test: shinpan cannot tell what else you can call."
    rivals = len({each.model for each in systems}) > 1
    bias = "A judge may favour its own outputs" + (", which tilts this comparison." if rivals else ".")
    return ChosenJudge(keys, (why, bias, _TO_CHANGE))


def _another_model(system: Model, systems: Sequence[Model]) -> str:
    """Return a judge that the provider's own service has and that is not under test, if one is known."""
    spec = provider_spec(system.provider)
    if spec.base_url(system):  # another server speaks the protocol, with models of its own
        return ""
    # By its start, since a dated snapshot is the same model.
    free = (
        name for name in spec.usual_judges if not any(each.model_name.startswith(name) for each in systems)
    )
    return next((f"{system.provider}:{name}" for name in free), "")


def _download_notes(written: str) -> tuple[str, ...]:
    judge = Model(model=with_default_model(written))
    note = judge.provider in PROVIDERS and provider_spec(judge.provider).download_note(judge.model_name)
    return (note,) if note else ()
