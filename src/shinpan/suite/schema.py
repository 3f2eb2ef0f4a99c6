"""The keys of a suite file: what the user wrote, before it becomes a plan."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticCustomError

from shinpan.suite.models import (
    BASE,
    Design,
    Judge,
    Settings,
    SignedSettings,
    SystemEntry,
    SystemKeys,
    UrlSystem,
    User,
    signed,
)
from shinpan.text import Language, fold

USUAL_MARGIN = 0.1
MOST_TRIALS = 100
_USUAL_WEIGHTS = {"critical": 10.0, "major": 5.0, "minor": 1.0}

CaseField = Literal[
    "id",
    "input",
    "output",
    "system",
    "reference",
    "context",
    "guide",
    "task",
    "group",
    "trial",
    "retrieved",
    "must_pass",
    "turns",
    "goal",
    "persona",
]
SCRIPT_FIELDS: tuple[CaseField, ...] = ("turns", "goal", "persona")  # read only where a system is run
ExecutorName = Literal["local", "batch", "ray", "aws"]
_Function = Annotated[Callable[..., Any], PlainSerializer(signed, when_used="json")]  # saved by its name
_FilledText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Margin = Annotated[float, Field(gt=0, le=1)] | None


@WrapValidator
def _one_margin_error(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    """Give one error for a wrong margin, and not one for each type that it may have."""
    try:
        return validate(value)
    except ValidationError:
        remedy = "should be over 0 and up to 1. To allow no failure, use `max_failures: 0`"
        raise PydanticCustomError("margin", remedy) from None


class Level(SignedSettings):
    last_original_key = "example"

    score: int
    """The score that this level earns."""
    label: str = ""
    """A word or two that name it."""
    description: str
    """What sets it apart from its neighbours."""
    characteristics: tuple[str, ...] = ()
    """What can be observed in such an output."""
    example: str | None = None
    """A short example of such an output."""


class EdgeCase(SignedSettings):
    last_original_key = "guidance"

    situation: str
    """A situation that is hard to score."""
    guidance: str
    """How to score it."""


class LabelledExample(SignedSettings):
    """A case with people's answer, which the judge is shown."""

    input: str
    """The case's input."""
    context: str = ""
    """Its passages."""
    output: str
    """The output that people labelled."""
    worse_output: str | None = None
    """For a comparison, the output that people put below `output`."""
    score: int | None = None
    """People's score."""
    errors: tuple[str, ...] | None = None
    """For the `errors` method, those that people listed."""
    note: str = ""
    """People's reason."""


class Rubric(SignedSettings):
    last_original_key = "guidelines"
    unsigned_keys = ("learned_from",)

    levels: tuple[Level, ...] = ()
    """What each score means."""
    edge_cases: tuple[EdgeCase, ...] = ()
    """Rulings on hard situations."""
    guidelines: tuple[str, ...] = ()
    """Sentences of guidance for the judge."""
    examples: tuple[LabelledExample, ...] = ()
    """Labelled cases to show the judge."""
    learned_from: dict[str, str] = Field(default_factory=dict)
    """By id, a hash of each case that the rubric was made from. Their labels count toward no figure."""


class ToolCallsCheck(SignedSettings):
    expected: str
    """The column of expected calls."""
    order: Literal["any", "in_order"] = "any"
    """With `in_order`, the calls must be made in the order listed."""
    arguments: Literal["exact", "subset", "ignore"] = "exact"
    """With `subset`, a call may have further arguments. With `ignore`, only names count."""
    extra: bool = True
    """Whether calls beyond the expected ones are allowed."""
    only: tuple[str, ...] = ()
    """The tools to look at. By default all."""


class RetrievalCheck(SignedSettings):
    metric: Literal["recall", "precision", "mrr", "ndcg"] = "recall"
    """How the retrieved ids are scored."""
    k: PositiveInt | None = None
    """How many of the first retrieved ids count. By default all."""
    relevant: str
    """The column of relevant ids: a list, or a mapping from id to grade."""


class Check(SignedSettings):
    """A test that needs no model. An output passes when it meets every key that is set."""

    last_original_key = "citations"
    unsigned_keys = ("timeout",)

    name: str | None = None
    """What a failure's reason calls this check."""
    json_schema: dict[str, Any] | None = None
    """The output must be JSON that fits this schema."""
    pattern: str | None = None
    """A regular expression that must match somewhere."""
    required: tuple[str, ...] = ()
    """Texts that must all appear."""
    forbidden: tuple[str, ...] = ()
    """Texts that must not appear."""
    min_characters: NonNegativeInt | None = None
    """The fewest characters allowed."""
    max_characters: NonNegativeInt | None = None
    """The most characters allowed."""
    min_words: NonNegativeInt | None = None
    """The fewest words allowed."""
    max_words: NonNegativeInt | None = None
    """The most words allowed."""
    citations: bool = False
    """The output must cite a source, as in `[1]` or a link."""
    forbidden_pattern: str | None = None
    """A regular expression that must match nowhere."""
    equals: str | None = None
    """The column that the output must equal, whatever its case, width and surrounding space."""
    tolerance: NonNegativeFloat = 0
    """For `equals` and `fields`: how far a number may be off, as a share of the expected one."""
    extract: str | None = None
    """For `equals`, `fields` and `label`: a pattern whose last match, or its group, is compared."""
    contains: str | None = None
    """The column whose text, or each item of whose list, the output must hold."""
    fields: str | None = None
    """The column of expected JSON. The score is the share of its fields that are right."""
    label: str | None = None
    """The column of the class that the output must name."""
    tool_calls: ToolCallsCheck | None = None
    """The calls that an agent must make. A column's name alone is short for `expected`."""
    retrieval: RetrievalCheck | None = None
    """Scores the retrieved ids from 0 to 1."""
    python: str | SkipJsonSchema[_Function] | None = None
    """`FILE:FUNCTION`. Given the output and the case, it returns true, false or a score, and maybe a
    reason."""
    timeout: PositiveFloat = 60
    """Seconds that `python` may take for one output."""

    @field_validator("tool_calls", mode="before")
    @classmethod
    def _from_a_column(cls, value: object) -> object:
        return {"expected": value} if isinstance(value, str) else value

    @property
    def is_graded(self) -> bool:
        """Whether it gives a score, where other checks pass or fail."""
        return self.retrieval is not None or self.fields is not None

    @property
    def columns(self) -> dict[str, str]:
        """The columns that it reads, by the key that names each."""
        named = {
            "equals": self.equals,
            "contains": self.contains,
            "fields": self.fields,
            "label": self.label,
            "tool_calls.expected": self.tool_calls and self.tool_calls.expected,
            "retrieval.relevant": self.retrieval and self.retrieval.relevant,
        }
        return {key: column for key, column in named.items() if isinstance(column, str)}


class FailingOutput(Settings):
    """What takes the place of a case's output, its context or both, so that it plainly fails a criterion."""

    output: _FilledText | None = None
    """The failing output. A text alone is short for this."""
    context: _FilledText | None = None
    """Failing passages, for a criterion about retrieval."""

    @model_validator(mode="before")
    @classmethod
    def _from_an_output(cls, value: object) -> object:
        return {"output": value} if isinstance(value, str | int | float) else value

    @model_validator(mode="after")
    def _holds_a_text(self) -> Self:
        if self.output is None and self.context is None:
            raise PydanticCustomError("fails", "should be an output, or have `output` or `context`")
        return self


class Criterion(SignedSettings):
    """One thing that outputs are judged on. A name alone is short for `{name: NAME}`."""

    last_original_key = "check"
    unsigned_keys = ("weight", "max_failures", "margin", "gated", "fails", "passages_only")

    name: str = Field(min_length=1)
    """What results call it."""
    description: str = ""
    """What the judge should look at. It may name a column, as in `{{ rubric }}`."""
    weight: float = Field(default=1.0, ge=0)
    """Its share of the weighted `overall`."""
    scale: tuple[int, int] = (1, 5)
    """The lowest and highest score, as whole numbers within 0 to 100. `[0, 1]` is pass/fail. `errors` is
    always 0 to 100, and `facts`, `checklist` and `check` 0 to 1."""
    method: str | None = None
    """How it is judged. By default the suite's method."""
    lower_is_better: bool = False
    """Set it for a criterion such as toxicity."""
    rubric: Rubric | None = None
    """`{score: description}`, a sentence of guidance, a file from `shinpan rubric` or `shinpan align`, or
    that file's keys."""
    steps: tuple[str, ...] | Literal["auto"] = ()
    """Evaluation steps for the judge. With `auto`, the judge writes them once."""
    check: Check | None = None
    """Makes this a criterion that needs no model."""
    max_failures: NonNegativeInt | None = None
    """Makes a pass/fail criterion a rule: at most so many cases may fail, whatever the baseline does."""
    margin: Annotated[_Margin | Literal["gate"], _one_margin_error] = "gate"
    """The tolerated loss on this criterion, in place of the gate's. With null, any proven loss fails."""
    gated: bool = True
    """With false, its comparison with the baseline is shown and decides nothing."""
    fails: tuple[FailingOutput, ...] = ()
    """Outputs that plainly fail it in any case, to test the judge with. Changing them judges no case
    again."""
    passages_only: bool = False
    """Marks a criterion about retrieval. The embedded judge then scores it without seeing the output."""
    items: str | tuple[str | dict[str, Any], ...] | None = None
    """Makes this a checklist: the column of each case's items, or one list for all cases."""

    @field_validator("fails", mode="before", json_schema_input_type=list[str | FailingOutput] | str)
    @classmethod
    def _from_one_output(cls, value: object) -> object:
        return () if value is None else [value] if isinstance(value, str) else value

    @field_validator("fails")
    @classmethod
    def _needs_a_judge(cls, fails: tuple[FailingOutput, ...], info: ValidationInfo) -> object:
        if fails and info.data.get("check"):
            raise PydanticCustomError("fails", "tests a judge, and a `check` has none. Remove it")
        return fails

    @property
    def has_own_margin(self) -> bool:
        return self.margin != "gate"


def criteria_for_unnamed_labels(judged: Sequence[str], criteria: Sequence[Criterion]) -> list[str]:
    """Return the criteria that a label may be about if it names none. Rules and ungated ones come last."""
    rules = {each.name for each in criteria if each.max_failures is not None}
    shown = {each.name for each in criteria if not each.gated}
    compared = [name for name in judged if name not in rules] or list(judged)
    return [name for name in compared if name not in shown] or compared


class PositionLimits(Settings):
    min_consistency: _Share | None = None
    """Replaces the gate's `min_consistency`."""
    max_fairness: _Share | None = None
    """Replaces the gate's `max_fairness`."""


class Guards(Settings):
    """Each guard looks for a proven loss that the mean would hide. `false` switches it off."""

    failures: bool = True
    """The candidate fails to run more often."""
    empty_outputs: bool = True
    """More outputs are empty."""
    critical_errors: bool = True
    """The `errors` method finds more critical errors."""
    unsupported_claims: bool = True
    """The `facts` method finds more unsupported claims."""
    each_item: bool = True
    """A checklist item that several cases share is met less often."""
    verdict_in_output: bool = True
    """More outputs tell the judge what to answer."""
    labels: bool = True
    """Human labels that cannot correct the result show a loss."""
    fields: bool = True
    """Under a `fields` check, one field is right less often."""
    invented_fields: bool = True
    """Under a `fields` check, a field that was not expected is given more often."""
    classes: bool = True
    """Under a `label` check, one class's recall falls."""
    own_cases: bool = True
    """Beside model-written cases, your own show a loss or miss a floor."""


class Gate(Settings):
    """What must hold for a run to pass."""

    require: Literal["no_regression", "improvement", "nothing"] = "no_regression"
    """What a candidate must show against the baseline. `nothing` compares without gating."""
    margin: Annotated[_Margin | Literal["auto"], _one_margin_error] = "auto"
    """The tolerated loss, as a share of the scale's range. With `auto`, a loss of 0.1 must be ruled out and
    any proven loss fails. With null, only a proven loss fails."""
    min: dict[str, float] = Field(default_factory=dict)
    """By criterion, the mean that a system must reach (or stay under, where lower is better). At the best end
    of the scale, no case may fail."""
    min_cases: PositiveInt = 30
    """With fewer cases or groups than this, a candidate passes only if none of its outputs changed."""
    criteria: tuple[str, ...] = ()
    """Criteria whose verdicts are gated beside the overall winner."""
    length_controlled: bool | None = None
    """With true, a pass must also hold at equal length. With false, the guard on length is off."""
    each_task: bool | None = None
    """With false, a proven loss in a single task does not fail the run. With true, cases must have tasks."""
    min_consistency: _Share = 0.6
    """For a pass, at least this share of verdicts must survive swapping the two outputs."""
    max_fairness: _Share = 0.3
    """A result warns when the judge leans to one position by more than this."""
    tasks: dict[str, PositionLimits] = Field(default_factory=dict)
    """By task, its own limits on position bias."""
    on_inconclusive: Literal["block", "pass"] = "block"
    """With `pass`, an inconclusive result exits 0 and keeps its label, unless a rule is unassessed."""
    guards: Guards = Guards()
    """Switches single guards off."""
    test_judge: bool = True
    """Before a pass, the judge must show that it can tell a bad output from a good one."""
    edition: SkipJsonSchema[Literal[1, 2]] = 2
    """Which gate decides. Runs and exports from before the guards load with 1, and keep their decisions."""


class Cascade(Settings):
    stages: tuple[tuple[str, ...], ...] = ()
    """Lists of judges' names, the cheapest stage first. By default each judge is a stage."""
    threshold: _Share = 0.8
    """A case goes on to the next stage when confidence is under this."""
    target_agreement: _Share | None = None
    """Fits the threshold to this agreement with the human labels."""


class Measure(Settings):
    """A number with no upper bound, where lower is better. Without `margin` or `max` it is only shown."""

    margin: PositiveFloat | None = None
    """The tolerated rise: 0.2 tolerates a mean that is 20% higher than the baseline's."""
    max: NonNegativeFloat | None = None
    """What the mean, or the `quantile`, must stay under."""
    quantile: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Holds this quantile to `max`, as in 0.95."""

    @property
    def is_gated(self) -> bool:
        return self.margin is not None or self.max is not None


class Rules(Design):
    """The part of a suite that turns judgments into a decision. Recorded judgments need only this."""

    baseline: str | None = None
    """The old system. Every other is a candidate. Without it, the systems are ranked."""
    criteria: tuple[Criterion, ...] = ()
    """What to judge. Only the methods `score`, `checklist` and `check` need any."""
    gate: Gate = Gate()
    """What must hold for a pass."""
    measures: dict[str, Measure] = Field(default_factory=dict)
    """Numbers to show or gate, by name: `latency`, `cost`, `output_tokens`, a number that a system returns,
    or a column."""
    combine: Literal["verdict", "probability"] = "verdict"
    """With `probability`, a pair's two orders are averaged by their labels' probabilities."""
    tie_band: Annotated[float, Field(ge=0, lt=0.5)] = 0.02
    """With `combine: probability`, a mean probability this close to one half is a tie."""
    cascade: Cascade | None = None
    """Asks the first of `judges`, and the next only when in doubt."""
    stop_early: bool = False
    """Judges in random order, and stops once the gate is decided. It is not for suites with human labels."""
    labels_are_random: bool = False
    """Declares labels with no `sample` column to be a random sample of the cases."""
    low_confidence: _Share = 0.6
    """Cases judged with less confidence than this are routed to people."""
    language: Language = "en"
    """The language of the judge's prompts and reasons, and of the reports."""

    def margin_on(self, criterion: Criterion) -> float | None:
        margin = self.gate.margin if criterion.margin == "gate" else criterion.margin
        return USUAL_MARGIN if margin == "auto" else margin

    def writes_margin_on(self, criterion: Criterion) -> bool:
        return criterion.has_own_margin or self.gate.margin != "auto"

    @property
    def items_columns(self) -> set[str]:
        """The columns of checklists, without their case, width and spacing."""
        return {fold(each.items) for each in self.criteria if isinstance(each.items, str)}

    @property
    def gates_latency(self) -> bool:
        return "latency" in self.measures and self.measures["latency"].is_gated


def stored_rules(written: Mapping[str, Any]) -> dict[str, Any]:
    """Return the rules of a saved run or an export, with what was added since its day switched off."""
    gate = written.get("gate")
    if not isinstance(gate, Mapping):
        return dict(written)
    off = dict.fromkeys(Guards.model_fields, False)
    if "edition" not in gate:
        return {**written, "gate": {**gate, "edition": 1, "test_judge": False, "guards": off}}
    guards = gate.get("guards")
    return {**written, "gate": {**gate, "guards": {**off, **guards}} if isinstance(guards, Mapping) else gate}


class Budget(Settings):
    """The most that one run may spend. Cached replies are free."""

    cost: PositiveFloat | None = None
    """The limit in US dollars."""
    calls: NonNegativeInt | None = None
    """The limit in calls. Every attempt counts, unless it gets HTTP 429."""


class RaySettings(Settings):
    address: str | None = None
    """A cluster to join. By default a local Ray is started."""
    workers: PositiveInt | None = None
    """How many workers to use."""


class AwsSettings(Settings):
    stack: str = "shinpan"
    """The deployed stack's name."""
    region: str | None = None
    """The stack's region."""
    timeout: PositiveFloat = Field(default=7200, le=3 * 86_400)
    """Seconds after which an unfinished run is `invalid`."""


class CaseSource(Design):
    """Where the cases are, and which column holds what."""

    data: Any
    """The case file, or `{system: file}`. In Python, also rows or a data frame."""
    columns: dict[CaseField, str] = Field(default_factory=dict)
    """By field, the column that holds it, where the usual names do not apply."""
    systems: dict[str, SystemEntry] = Field(default_factory=dict)
    """By name, each system's column, its value in a `system` column, or how to run it. A list names
    columns."""
    encoding: str | None = None
    """The case file's encoding, such as `cp932`. By default it is detected."""
    sheet: str | None = None
    """The workbook's sheet."""
    sample: PositiveInt | None = None
    """Judges only so many cases, drawn at random. With `paired: false`, so many of each system."""
    strip_thinking: bool = False
    """Removes `<think>` blocks from the outputs before judging."""
    user: User | None = None
    """A model that plays the user, so that each case with a `goal` becomes a conversation."""

    @property
    def recorded_systems(self) -> dict[str, str]:
        return {name: entry for name, entry in self.systems.items() if isinstance(entry, str)}

    @property
    def systems_to_run(self) -> dict[str, SystemKeys]:
        return {name: entry for name, entry in self.systems.items() if not isinstance(entry, str)}


class ExecutionSettings(Settings):
    """Where calls are made, and how many."""

    budget: Budget = Budget()
    """The most that one run may spend on judges, controls and systems together. A run that it cuts short is
    `invalid`."""
    executor: ExecutorName = "local"
    """Where the judges' calls are made."""
    ray: RaySettings = RaySettings()
    """Settings for `executor: ray`."""
    aws: AwsSettings = AwsSettings()
    """Settings for `executor: aws`."""


class ErrorSettings(Settings):
    """These keys apply to the `errors` method."""

    must_include: tuple[str, ...] = ()
    """What a summary has to mention."""
    may_omit: tuple[str, ...] = ()
    """What a summary may leave out."""
    severity: Literal["judge", "matrix"] = "judge"
    """With `matrix`, an error's severity is looked up by its type and syntactic label."""
    error_types: dict[str, str] = Field(default_factory=dict)
    """By type of error, its description. These replace the usual eight."""
    error_weights: dict[str, NonNegativeFloat] = Field(default_factory=_USUAL_WEIGHTS.copy)
    """By severity, the points that an error costs."""

    @property
    def severity_weights(self) -> dict[str, float]:
        """The deduction for each severity. Usual severities keep their weights, unless others are named."""
        is_partial = self.error_weights.keys() <= _USUAL_WEIGHTS.keys()
        return _USUAL_WEIGHTS | self.error_weights if is_partial else self.error_weights


class Suite(ExecutionSettings, ErrorSettings, Rules, CaseSource):
    name: str = "suite"
    """What the store files runs and labels under. By default the file's name."""
    method: str = "score"
    """How outputs are judged, where a criterion does not say."""
    judges: tuple[Judge, ...] = ()
    """A panel of judges, or those of a cascade."""
    trials: PositiveInt = Field(default=1, le=MOST_TRIALS)
    """How often each system is run on each case."""
    against: str | None = None
    """A git ref. The suite's one system is compared with itself at that commit, which is called `base`."""
    repeats: PositiveInt = Field(default=1, le=100)
    """How often the judge is asked about each case."""
    reasks: NonNegativeInt = Field(default=2, le=10)
    """How often an unreadable reply is asked for again."""
    reasons: bool | None = None
    """Asks for evidence and reasons before the verdict. By default true, except for `local:` judges."""
    one_call: bool = True
    """One call covers all of a case's criteria. With false, each criterion has its own."""
    text_only: bool = False
    """Judges cases that hold images or other files by their text alone. Otherwise they are refused."""
    prompts: dict[str, Path] = Field(default_factory=dict)
    """By method, a template file that replaces the bundled one."""
    checks: tuple[Check, ...] = ()
    """Tests that settle a pair before any call: an output that fails loses to one that passes."""
    metrics: tuple[Literal["bleu", "rouge"], ...] = ()
    """Reference metrics, shown beside the scores and never gated."""
    models: dict[str, str] = Field(default_factory=dict)
    """By system, the model that wrote its outputs, to warn when a judge is of the same family."""
    labels: Any = None
    """Human labels: a file, or a column of the data. In Python, also rows or a data frame."""
    notes: str | None = None
    """The column of the raters' notes. By default `note`."""
    # Loading fills these in, and no suite writes them.
    folder: SkipJsonSchema[Path] = Field(default=Path(), exclude=True)
    files: SkipJsonSchema[tuple[Path, ...]] = Field(default=(), exclude=True)  # of its rubrics
    own_file: SkipJsonSchema[Path | None] = Field(default=None, exclude=True)
    overrides_pin: SkipJsonSchema[bool] = Field(default=False, exclude=True)  # a command named the baseline

    @property
    def needs_a_ref(self) -> bool:
        """Whether its only system can be run at a git ref, and `against` names none."""
        can_run = [keys for keys in self.systems_to_run.values() if not isinstance(keys, UrlSystem)]
        is_alone = len(can_run) == len(self.systems) == 1 and not isinstance(self.data, Mapping)
        return is_alone and BASE not in self.systems and self.against is None
