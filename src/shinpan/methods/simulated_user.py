"""The simulated user: asking a model for a user's next message, and reading what it says."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from shinpan.calls import Reply, Request
from shinpan.cases import VISIBLE, Script, Turn
from shinpan.conversations import USER, without_thinking
from shinpan.methods.material import tagged
from shinpan.methods.parsing import chosen, member, required_json
from shinpan.methods.prompting import TEMPERATURE_WITH_REPEATS, bundled_request
from shinpan.methods.reply_schemas import TEXT, one_of, record
from shinpan.methods.spec import Unreadable
from shinpan.suite.models import User
from shinpan.text import fold, language_of, sentences

# Small models take a field such as "done" to mean that their message is, and end every chat at once.
_CHOICES = ("go on", "leave")
_SCHEMA = record({"next": one_of(_CHOICES), "message": TEXT})
# Our own tags, or a line on which it speaks for the assistant.
_OUT_OF_ROLE = re.compile(
    r"</?(?:goal|persona|you|assistant)\b[^<>\n]*>|^\W{0,3}(?:assistant|アシスタント)\W{0,2}[:：\]]",
    re.IGNORECASE | re.MULTILINE,
)
# A goal's sentence that speaks to the user, or about them. Another, such as "Cancel my plan", may be said.
_INSTRUCTION = re.compile(r"(?i)^\W*(?:you|(?:the )?(?:user|customer))\b|あなた|ユーザーは|利用者は")


@dataclass(frozen=True)
class Said:
    """What a user says next. The system answers it even where the user is then done."""

    message: str
    done: bool


def next_message_request(user: User, script: Script, heard: Sequence[Turn], trial: int) -> Request:
    """Ask for the next message. Later trials are sampled, so that each tries another way of talking."""
    about = [(tag, text) for tag, text in (("persona", script.persona), ("goal", script.goal)) if text]
    turns = [("you" if turn.role == USER else "assistant", turn.text) for turn in heard]
    language = language_of([heard[-2].text + script.goal])
    request = bundled_request(user, "user", language, _SCHEMA, material=tagged([*about, *turns]))
    is_sampled = trial > 0 and user.temperature is None
    temperature = TEMPERATURE_WITH_REPEATS if is_sampled else request.temperature
    return replace(request, repeat=trial, temperature=temperature)


def read_said(reply: Reply, script: Script) -> Said:
    """Read the reply's message, and nothing else of it. What no user would say is refused."""
    answer = required_json(reply.text, "message")
    text, done = member(answer, "message").value, chosen(member(answer, "next"), _CHOICES) == "leave"
    if not isinstance(text, str | None):
        raise Unreadable("the user's message is not text")
    said = without_thinking(text or "").strip()
    if not re.search(VISIBLE, said):
        if not done:
            raise Unreadable("the user said nothing, and was not done")
        return Said("", done)
    instructions = filter(_INSTRUCTION.search, (*sentences(script.goal), *sentences(script.persona)))
    if any(fold(each).rstrip(".。") in fold(said) for each in instructions) or _OUT_OF_ROLE.search(said):
        raise Unreadable("the user repeated its instructions, or spoke for the assistant")
    return Said(said, done)
