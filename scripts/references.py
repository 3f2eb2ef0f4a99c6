"""Write docs/reference from the code: the commands, the suite's keys and the Python interface.

Run it as `python scripts/references.py`. To change a description, edit the help or the docstring in `src`.
"""

import inspect
import json
import re
import sys
import typing
from collections import Counter
from pathlib import Path

import typer.main

import shinpan
import shinpan.testing
from shinpan.cli.app import app
from shinpan.cli.help import argument_name, examples_and_prose
from shinpan.suite.load import field_docstrings, suite_schema
from shinpan.suite.models import Settings
from shinpan.suite.schema import Suite

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- Written by scripts/references.py from the help and docstrings in src. Edit those. -->"
UNDESCRIBED = "NO DESCRIPTION"


def pages():
    """Return each page's text by its file's name."""
    written = {"commands.md": commands_page(), "suite.md": suite_page(), "python.md": python_page()}
    return {name: "\n\n".join(filter(None, [*blocks, NOTICE])) + "\n" for name, blocks in written.items()}


def undescribed(pages):
    """Return the lines of the pages that lack a description."""
    return [line for text in pages.values() for line in text.splitlines() if UNDESCRIBED in line]


def one_line(text):
    return " ".join(text.split())


def table(header, rows):
    lines = [f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def link(title):
    anchor = re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-")
    return f"[{title[0].lower()}{title[1:]}](#{anchor})"


def commands_page():
    root = typer.main.get_command(app)
    verbs = dict(commands_of(root))
    uses = Counter(described(each) for command in verbs.values() for each in command.params)
    shared = [each for each, count in uses.items() if count > 1]
    blocks = [
        "# Commands",
        "`shinpan COMMAND --help` says more, with examples. What several commands take is explained once, "
        f"under {link('Shared options')}. {on_exit_codes(root)}",
    ]
    for name, command in verbs.items():
        parameters = [described(each) for each in command.params]
        own = [each for each in parameters if each not in shared]
        others = [each[0] for each in parameters if each in shared]
        about = prose((command.help or "").split("\n\n")[0]) or f"{name}: {UNDESCRIBED}"
        blocks += [f"## {name}", f"{about} {on_exit_codes(command)}".strip(), bullets(own)]
        blocks += [others and f"{'Also' if own else 'Takes'}: {short_names(others, shared)}."]
    return [*blocks, "## Shared options", bullets(sorted(shared, key=lambda each: each[0].lstrip("[")))]


def on_exit_codes(command):
    sentences = re.split(r"(?<=[.?]) ", prose(command.help))
    return " ".join(each for each in sentences[1:] if re.search(r"\b[Ee]xits?\b", each))


def commands_of(group, path=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_of(command, f"{path}{name} ")
        else:
            yield path + name, command


def prose(help):
    """Return a command's help without its examples, with flags as code."""
    text = one_line(examples_and_prose(help)[1])
    return re.sub(r"`[^`]*`|(--[a-z][a-z-]*)", lambda found: f"`{found[1]}`" if found[1] else found[0], text)


def described(parameter):
    """Return how an option or argument is written, and what it means."""
    kind = parameter.type_descriptor.annotation
    choices = "|".join(typing.get_args(kind)) if typing.get_origin(kind) is typing.Literal else ""
    if parameter.param_type_name == "argument":
        name = argument_name(parameter)
    else:
        names = " / ".join([*parameter.opts, *parameter.secondary_opts])
        name = f"{names} {choices or parameter.metavar or ''}".strip()
    meaning = prose(parameter.help) or UNDESCRIBED
    if parameter.required and parameter.param_type_name == "option":
        meaning += " Required."
    elif parameter.default not in (None, False, "") and not getattr(parameter, "is_flag", False):
        meaning += f" By default `{parameter.default}`."
    return name, meaning


def short_names(names, shared):
    """List shared options without their values, unless two have one flag."""
    flags = Counter(name.split()[0] for name, _ in shared)
    return ", ".join(f"`{name if flags[name.split()[0]] > 1 else name.split()[0]}`" for name in names)


def bullets(entries):
    return "\n".join(f"- `{name}`: {meaning}" for name, meaning in entries)


# The tables, in order. A class that is not listed comes last, under its own name.
TITLES = {
    "CaseSource": "Cases",
    "Suite": "Running and judging",
    "Rules": "Deciding",
    "ExecutionSettings": "Spending",
    "ErrorSettings": "The errors method",
    "Criterion": "Criterion",
    "Gate": "Gate",
    "Guards": "Guards",
    "Model": "Connection keys",
    "Judge": "Judge",
    "ModelSystem": "Model system",
    "CodeSystem": "Code system",
    "Check": "Check",
    "ToolCallsCheck": "Tool calls",
}
# The keys of these classes stand in another's table.
MERGED = {
    "Design": "CaseSource",
    **dict.fromkeys(("LocalCode", "PythonSystem", "CommandSystem", "UrlSystem"), "CodeSystem"),
}
ONLY_FOR = {"LocalCode": "For `python` and `command`. ", "UrlSystem": "For `url`. "}
MOST_KEYS_INLINE = 4  # a part with so few keys has no table of its own
TYPES = {"string": "text", "object": "mapping", "array": "list"}


def suite_page():
    sections = SuiteSections()
    blocks = [
        "# Suite keys",
        "A suite is a YAML 1.2 file of up to 1 MB and 50 levels. Its paths are relative to it, and an "
        "unknown key is an error. For completion in an editor, run `shinpan schema > suite.schema.json` "
        "and start the suite with `# yaml-language-server: $schema=suite.schema.json`.",
    ]
    for name, rows in sections.rows.items():
        model = sections.models[name]
        bases = [base.__name__ for base in model.__bases__ if base.__name__ in sections.rows]
        also = [f"It also takes the {link(title_of(base))}." for base in bases if model is not Suite]
        about = "" if issubclass(Suite, model) else one_line(model.__doc__ or "")
        blocks += [f"## {title_of(name)}", " ".join([about, *also]).strip()]
        required_first = sorted(rows.values(), key=lambda row: row[2] != "required" or "." in row[0])
        blocks += [table(("Key", "Type", "Default", "Meaning"), required_first)]
    return blocks


def title_of(name):
    name = MERGED.get(name, name)
    return TITLES.get(name) or re.sub(r"(?<=.)([A-Z])", r" \1", name).capitalize()


def subclasses(model):
    return [model, *(each for child in model.__subclasses__() for each in subclasses(child))]


class SuiteSections:
    """The rows of each table. A key stands once, under the class that declares it."""

    def __init__(self):
        whole = suite_schema()
        self.parts = whole["$defs"] | {"Suite": whole}
        self.models = {each.__name__: each for each in subclasses(Settings)}
        self.rows = {name: {} for name in TITLES}
        self.add("Suite")

    def add(self, name, section=None, path=""):
        model, part, later = self.models[name], self.parts[name], []
        for key, schema in part["properties"].items():
            owner = next((each for each in model.__mro__ if key in inspect.get_annotations(each)), model)
            home = section or MERGED.get(owner.__name__, owner.__name__)
            meaning = one_line(schema.get("description", UNDESCRIBED))
            meaning = ("" if key == "url" else ONLY_FOR.get(owner.__name__, "")) + meaning
            default = "required" if key in part.get("required", ()) else default_of(model, key, meaning)
            if owner.__name__ in MERGED and default == "required":
                default = ""  # it marks one kind of system, and the others do without it
            row = (f"`{path}{key}`", self.type_of(schema), default, meaning)
            self.rows.setdefault(home, {})[path + key] = row
            for inner in dict.fromkeys(re.findall(r"#/\$defs/(\w+)", json.dumps(schema))):
                if self.is_inline(inner):
                    self.add(inner, home, f"{path}{key}{step_into(schema)}.")
                else:
                    later.append(inner)
        for inner in later:
            self.add(inner)

    def is_inline(self, name):
        return len(self.parts[name]["properties"]) <= MOST_KEYS_INLINE

    def type_of(self, schema):
        return " or ".join(dict.fromkeys(self.alternatives(schema))) or "any"

    def alternatives(self, schema):
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return [name for each in choices for name in self.alternatives(each)]
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            return ["mapping" if self.is_inline(name) else link(title_of(name))]
        if values := schema.get("enum") or ([schema["const"]] if "const" in schema else ()):
            return [", ".join(f"`{each}`" for each in values)]
        if (kind := schema.get("type", "null")) == "null":
            return []
        name = TYPES.get(kind, kind)
        inside = schema.get("items") or schema.get("additionalProperties")
        inner = self.type_of(inside) if isinstance(inside, dict) else ""
        if "[" in inner or "`" in inner:
            return [f"{name} of ({inner})" if " or " in inner else f"{name} of {inner}"]
        if kind == "object" and "enum" in schema.get("propertyNames", {}):
            return [f"mapping from {self.type_of(schema['propertyNames'])}"]
        limits = {"maximum": "≤", "exclusiveMaximum": "<"}
        return [name + "".join(f" {sign} {schema[key]:g}" for key, sign in limits.items() if key in schema)]


def step_into(schema):
    """Return what stands between a key and the keys of its parts: a list's place, or a name of the user's."""
    written = json.dumps(schema)
    if re.search(r'"additionalProperties": \{[^}]*\$ref', written):
        return ".NAME"
    return "[]" if re.search(r'"items": \{[^}]*(\}, \{)?"\$ref', written) else ""


def default_of(model, key, meaning):
    """Return a key's default as YAML. It is blank where it is empty, or where the meaning gives it."""
    field = model.model_fields.get(key)
    value = field and field.get_default(call_default_factory=True)
    if value in (None, "", (), {}) or isinstance(value, Settings) or "By default" in meaning:
        return ""
    written = json.dumps(value, default=str).replace('"', "")
    return "`" + re.sub(r"\.0\b", "", written) + "`"


def python_page():
    public = {name: getattr(shinpan, name) for name in shinpan.__all__}
    public = {"run": public["run"]} | public
    public |= {
        f"testing.{name}": each
        for name, each in inspect.getmembers(shinpan.testing, inspect.isfunction)
        if each.__module__ == "shinpan.testing" and not name.startswith("_")
    }
    functions = {name: each for name, each in public.items() if inspect.isfunction(each)}
    classes = [each for each in public.values() if inspect.isclass(each)]
    classes += [kind for each in functions.values() for kind in returned(each)]
    blocks = [
        "# Python",
        "These names and members are public, and the rest may move. An argument that is not explained is as "
        "in `run`, or as the [command's option](commands.md) of that name. Rows and labels may be a path, a "
        "list of dicts or a data frame. What is returned is frozen, and its `to_dict()` is what `--json` "
        "prints.",
    ]
    twins = {name[1:]: name for name in functions if name[1:] in functions and name.startswith("a")}
    for name, function in functions.items():
        if name not in twins.values():
            blocks += function_blocks(name, function)
        if name in twins:
            blocks += [f"`await shinpan.{twins[name]}(...)` does the same in an event loop."]
    errors = [each for each in classes if issubclass(each, Exception)]
    for kind in dict.fromkeys(each for each in classes if each not in errors):
        blocks += [f"## The {kind.__name__} class", summary(kind), bullets(members(kind))]
    return [*blocks, "## Errors", bullets((f"shinpan.{each.__name__}", summary(each)) for each in errors)]


def returned(function):
    """Return shinpan's own classes among what a function returns."""
    kind = inspect.signature(function).return_annotation
    kind = typing.get_type_hints(function)["return"] if isinstance(kind, str) else kind
    kinds = typing.get_args(kind) or [kind]
    return [each for each in kinds if getattr(each, "__module__", "").startswith("shinpan.")]


def summary(kind):
    return one_line(inspect.cleandoc(kind.__doc__ or f"{kind.__name__}: {UNDESCRIBED}").split("\n\n")[0])


def call(name, function):
    """Return a call with the public parameters and their defaults. Editors show the types."""
    given = inspect.signature(function).parameters.values()
    kept = [each for each in given if each.name != "self" and not each.name.startswith("_")]
    return f"{name}{inspect.Signature([each.replace(annotation=each.empty) for each in kept])}"


def function_blocks(name, function):
    text = inspect.getdoc(function) or f"{name}: {UNDESCRIBED}"
    about, _, arguments = text.partition("\n\nRaises:")[0].partition("\n\nArgs:\n")
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
    # What an option or `run` explains already is left out, unless it shows Python's own way to write it.
    verb = typer.main.get_command(app).commands.get(name)
    known = {"suite", "store", "settings", *(each.name for each in (verb.params if verb else ()))}
    own = [
        (key, one_line(meaning))
        for key, meaning in entries
        if name == "run" or key not in known or (re.search(r"dict|`\{", meaning) and key != "suite")
    ]
    kinds = [f"[`{each.__name__}`](#the-{each.__name__.lower()}-class)" for each in returned(function)]
    gives = " → " + " or ".join(kinds) if kinds else ""
    return [
        f"## {name.rpartition('.')[2]}",
        f"`shinpan.{call(name, function)}`{gives}",
        one_line(about),
        bullets(own),
    ]


def members(kind):
    """Yield a class's members that have a docstring, which is what makes them public."""
    for (owner, name), text in field_docstrings(kind.__module__).items():
        if owner == kind.__name__:
            yield name, one_line(text)
    for name, member in vars(kind).items():
        is_code = inspect.isfunction(member) or isinstance(member, property)
        if is_code and member.__doc__ and name != "to_dict" and not name.startswith("_"):
            yield name if isinstance(member, property) else call(name, member), one_line(member.__doc__)


def main():
    written = pages()
    FOLDER.mkdir(exist_ok=True)
    for name, text in written.items():
        (FOLDER / name).write_text(text, encoding="utf-8", newline="\n")
    if lines := undescribed(written):
        sys.exit("\n".join(["Give each of these a help text or a docstring:", *lines]))


if __name__ == "__main__":
    main()
