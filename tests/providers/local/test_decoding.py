import json
import threading

import jsonschema
import pytest
import torch
from msgspec.structs import replace

from shinpan.calls import Reply, Request
from shinpan.providers.local import model as model_module
from shinpan.providers.local.model import prompt_tokens

SCORE = {"type": "integer", "enum": [1, 2, 3, 4, 5]}
FREE_TEXT = {"type": "string", "maxLength": 20}
RUBRIC = "Grade the answer from 1 to 5, by how well it agrees with the facts."


def schema_of(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def request(case_text="Paris is in France.", schema=None, **settings):
    return Request(
        model="local:tiny",
        instructions=RUBRIC,
        case_text=case_text,
        schema=json.dumps(schema or schema_of(score=SCORE)),
        **{"top_logprobs": 5} | settings,
    )


def answers(model, requests):
    outcomes = list(model.answer(requests, threading.Event()))
    assert sorted(index for index, _ in outcomes) == list(range(len(requests)))
    return [outcome for _, outcome in sorted(outcomes, key=lambda pair: pair[0])]


def assert_matches_plain_forward(model, asked, reply):
    for choice in reply.choices:
        before = model.tokenizer.encode(reply.spelled[: choice.start].decode(), add_special_tokens=False)
        with torch.inference_mode():
            logits = model.network(torch.tensor([prompt_tokens(model.tokenizer, asked) + before])).logits
        plain = logits[0, -1].log_softmax(-1)
        chosen = model.tokenizer.convert_tokens_to_ids(choice.token)
        assert dict(choice.alternatives)[choice.token] == pytest.approx(float(plain[chosen]), abs=1e-3)
        assert choice.alternatives[0][1] == pytest.approx(float(plain.max()), abs=1e-3)


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model()


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("granite", {}),
        ("gemma2", {"sliding_window": 8}),
        ("gpt2", {}),  # learned positions
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),  # a recurrent layer
    ],
)
def test_cached_and_batched_probabilities_equal_the_plain_forward(
    tiny_model, monkeypatch, architecture, settings
):
    monkeypatch.setattr(model_module, "_CHUNK_TOKENS", 16)
    model = tiny_model(architecture, **settings)
    two, three = schema_of(a=SCORE, b=SCORE), schema_of(a=SCORE, the_longer_name=SCORE, c=SCORE)
    requests = [
        request("Q: capital? A: Paris, of course, as everyone knows.", three),
        request("返金は明日です", two),
        request("Q: capital? A: Rome.", three),
        request("Q: capital? A: Rome.", two),
        request(""),
    ]

    replies = answers(model, requests)

    assert [len(reply.choices) for reply in replies] == [3, 2, 3, 2, 1]
    for asked, reply in zip(requests, replies, strict=True):
        assert_matches_plain_forward(model, asked, reply)


def test_rows_past_the_memory_limit_go_in_further_batches(model, monkeypatch):
    requests = [request(f"Case {number}", schema_of(a=SCORE, b=SCORE)) for number in range(5)]
    together = answers(model, requests)
    monkeypatch.setattr(model_module, "_BATCH_TOKENS", 100)
    assert [reply.text for reply in answers(model, requests)] == [reply.text for reply in together]


def test_shared_text_is_read_once_and_fixed_json_costs_no_further_pass(tiny_model):
    model = tiny_model()
    passes = []
    model.network.register_forward_pre_hook(lambda _, inputs: passes.append(inputs[0].numel()))
    calls = ["The first call was long. " * 10, "Another call was short. " * 10]
    requests = [request(call + summary) for summary in ("Good.", "Bad.") for call in calls]

    replies = answers(model, requests)

    assert len(passes) == 4
    assert [size < 20 for size in passes] == [False, True, False, True]
    assert sum(reply.tokens.cache_read for reply in replies) > 2 * 60


def test_any_model_follows_the_schema_through_free_text_and_lists(model):
    error = schema_of(span=FREE_TEXT, severity={"enum": ["重大", "軽微"]})
    schema = schema_of(reason=FREE_TEXT, errors={"type": "array", "items": error, "maxItems": 2}, score=SCORE)

    for reply in answers(model, [request(schema=schema, temperature=1, repeat=n) for n in range(4)]):
        jsonschema.validate(json.loads(reply.text), schema)
        last = reply.choices[-1]
        assert reply.spelled[last.start :] == f"{last.token}}}".encode()


def test_sampling_depends_on_the_repeat_and_not_on_the_batch(model):
    requests = [request(schema=schema_of(why=FREE_TEXT), temperature=1, repeat=n) for n in range(3)]
    texts = [reply.text for reply in answers(model, requests)]
    assert len(set(texts)) == 3
    assert answers(model, requests[2:])[0].text == texts[2]


def test_no_probabilities_are_kept_unless_asked_for(model):
    [reply] = answers(model, [request(top_logprobs=0)])
    assert (reply.spelled, reply.choices) == (None, ())


def test_each_failure_has_its_cause_and_spares_the_rest_of_the_batch(tiny_model):
    model = tiny_model(max_position_embeddings=80)
    endless = schema_of(why={"type": "string", "minLength": 5000})

    too_long, no_room, cut_off, bad_schema, good = answers(
        model,
        [
            request("word " * 100),
            request(schema=endless),
            request(schema=endless, max_tokens=8),
            request(schema={"type": "no such type"}),
            request(),
        ],
    )

    assert too_long.cause == no_room.cause == "context_overflow"
    assert cut_off.described == "truncated: The reply was cut off at 8 tokens." and cut_off.text.startswith(
        "{"
    )
    assert cut_off.tokens.output == 8
    assert bad_schema.cause == "bad_request"
    assert isinstance(good, Reply)


def test_stopping_interrupts_a_forward_pass_and_leaves_the_model_usable(tiny_model):
    model, stop = tiny_model(), threading.Event()
    answers(model, [request("An earlier case")])
    with (
        model.network.model.layers[0].register_forward_hook(lambda *_: stop.set()),
        pytest.raises(InterruptedError),
    ):
        list(model.answer([request()], stop))

    assert_matches_plain_forward(model, request(), answers(model, [request()])[0])


def test_broken_weights_give_no_verdict(tiny_model):
    model = tiny_model()
    model.network.model.norm.weight.data.fill_(float("nan"))
    with pytest.raises(FloatingPointError):
        answers(model, [request()])


def asking_first(output, passage="Paris is in France."):
    first = replace(request(passage, schema_of(answer=FREE_TEXT)), instructions="Answer.", top_logprobs=0)
    return request(output, first=first, turns=first.dialogue)


def test_a_first_question_is_answered_without_the_output_and_opens_the_chat(tiny_model):
    model = tiny_model()
    asked = asking_first("It is in Spain.")
    [alone] = answers(model, [asked.first])
    [reply] = answers(model, [asked])
    assert reply.first_answer == json.loads(alone.text)["answer"]
    chat = asked.after(reply.first_answer)
    assert [text for _, text in chat.dialogue] == [
        "Paris is in France.",
        reply.first_answer,
        "It is in Spain.",
    ]
    assert_matches_plain_forward(model, chat, reply)


def test_outputs_share_one_answer_to_their_first_question_across_batches(tiny_model, monkeypatch):
    model, drafted = tiny_model(), []
    draft = model_module.Draft
    monkeypatch.setattr(
        model_module, "Draft", lambda asked, *rest: drafted.append(asked) or draft(asked, *rest)
    )
    replies = answers(model, [asking_first("One."), request(), asking_first("Two.")])
    replies += answers(model, [asking_first("Three.")])
    assert drafted.count(asking_first("").first) == 1
    assert [each.first_answer is None for each in replies] == [False, True, False, False]


def test_a_first_question_that_fails_leaves_no_score(tiny_model):
    failure, reply = answers(tiny_model(), [asking_first("Yes.", "word " * 9000), asking_first("Yes.")])
    assert (failure.cause, type(reply)) == ("context_overflow", Reply)
