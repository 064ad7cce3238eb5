"""The sender sees the answer grow, can stop it, and can add to the request until it begins."""

import asyncio

import pytest
from aiohttp import web

from raven_reliability.agents.openai import asking
from tests.agents.watching import drafts
from tests.factories import TurnFactory
from tests.fakes.model import ENDING, completion, event, open_stream, streamed
from tests.harness.steps import deliver, fresh
from tests.harness.waiting import PATIENCE_SECONDS
from turns.operations.retry_and_cancel import cancel_turn

SAFE, DRAFTS = "replay_safe = true", "drafts = true"
STEERS = f'{DRAFTS}\nwhile_busy = "steer"'


class Dictated:
    """Each stream says what is put in `events`, until ENDING or until its connection is closed."""

    def __init__(self, *events):
        self.events, self.closed = list(events), 0

    async def __call__(self, body, request):
        response, said = await open_stream(request), 0
        async with asyncio.timeout(PATIENCE_SECONDS):
            while ENDING not in self.events[:said]:
                if not request.transport:
                    self.closed += 1
                    break
                if said < len(self.events):
                    await response.write(self.events[said])
                    said += 1
                else:
                    await asyncio.sleep(0.01)
        return response

    def finish(self):
        self.events += [event("Done."), ENDING]


def replies():
    return [text for type, text in deliver() if type == "reply"]


def test_the_draft_grows_without_thoughts_and_catches_up_in_a_pause(serve, work):
    speech = Dictated(event(reasoning_content="hm"), event("<think>hm</think>"), event("It "))
    serve(answer=speech, shop=DRAFTS)
    turn = TurnFactory()
    assert work(drafts) == [("It ", "")]
    speech.events += [event("is "), event("so. ")]
    work(lambda: drafts() == [("It is so. ", "")])
    speech.finish()
    assert work(turn).reply == "It is so. Done."


def test_the_first_words_go_at_once_and_the_rest_make_no_draft_each(serve, work, monkeypatch):
    made, draft = [], asking.Draft
    monkeypatch.setattr(asking, "DRAFT_EVERY_SECONDS", 600)
    monkeypatch.setattr(asking, "Draft", lambda text: (made.append(text), draft(text=text))[1])
    speech = Dictated(event("a"))
    serve(answer=speech, shop=DRAFTS)
    turn = TurnFactory()
    work(drafts)
    speech.events += [*[event("b")] * 5000, ENDING]
    assert (len(work(turn).reply), made) == (5001, ["a"])


def test_a_stop_closes_the_stream(serve, work):
    speech = Dictated(event("It "))
    serve(answer=speech, shop=DRAFTS)
    turn = TurnFactory()
    work(drafts)
    cancel_turn(turn.id, 1)
    work(lambda: speech.closed)
    assert replies() == []


@pytest.mark.parametrize(("keys", "said"), [("", []), (SAFE, ["re: hi"])])
def test_half_a_stream_is_no_reply(serve, work, keys, said):
    async def answer(body, request):
        return streamed(event("Half")) if len(model.calls) == 1 else None

    model = serve(keys, answer, DRAFTS)
    assert (work(TurnFactory(text="hi")).reason, replies()) == ("" if keys else "interrupted", said)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"message": "Your organization must be verified to stream this model.", "param": "stream"}),
        (400, "Unrecognized request argument supplied: stream"),
        (422, [{"loc": ["body", "stream"], "msg": "Extra inputs are not permitted"}]),
        (501, "Streaming is not yet implemented"),
    ],
)
def test_a_server_that_refuses_to_stream_is_asked_for_whole_answers_from_then_on(serve, work, status, error):
    async def answer(body, request):
        return web.json_response({"error": error}, status=status) if body["stream"] else None

    model = serve(answer=answer)
    assert [work(TurnFactory(text=text)).reply for text in "ab"] == ["re: a", "re: b"]
    assert [call["stream"] for call in model.calls] == [True, False, False]


@pytest.mark.parametrize(
    ("status", "error"),
    [(400, "upstream: not allowed"), (400, "unexpected end of stream"), (502, "streaming is not supported")],
)
def test_another_error_that_names_a_stream_repeats_nothing(serve, work, status, error):
    async def answer(body, request):
        return web.Response(status=status, text=error)

    model = serve(answer=answer)
    assert (work(TurnFactory()).reason, len(model.calls)) == (f"http_{status}", 1)


def test_streaming_can_be_turned_off(serve, work):
    model = serve("stream = false")
    assert (work(TurnFactory(text="hi")).reply, model.calls[0]["stream"]) == ("re: hi", False)


def test_the_model_is_told_who_speaks_and_what_they_quote(serve, work):
    model = serve()
    work(TurnFactory(text="why?", sender_name="Ada", quotes=[{"text": "disk full"}]))
    assert model.prompts() == [["[Quoted]\n> disk full\n\nAda (sender-1): why?"]]


def test_a_safe_model_is_asked_again_with_all_the_messages_three_times_at_most(serve, work):
    speech = Dictated(event("<think>hm</think>"))
    model = serve(SAFE, speech, STEERS)
    for calls, text in enumerate("abcd", 1):
        TurnFactory(text=text)
        work(lambda calls=calls: len(model.calls) == calls and speech.closed == calls - 1)
    last = TurnFactory(text="e")
    let_it_be_noticed(work, model)
    speech.finish()
    work(last)
    assert model.prompts()[:5] == [["a"], ["a\nb"], ["a\nb\nc"], ["a\nb\nc\nd"], ["x"]]
    assert (model.prompts()[-1], replies()) == (["a\nb\nc\nd", "Done.", "e"], ["Done."] * 3)


def let_it_be_noticed(work, model):
    """Steer a run elsewhere. One look finds the news for all runs, so by then any earlier message has been seen."""
    TurnFactory(conversation="c2", text="x")
    work(lambda: ["x"] in model.prompts())
    TurnFactory(conversation="c2", text="y")
    work(lambda: ["x\ny"] in model.prompts())


def test_a_message_that_comes_after_the_first_words_runs_next(serve, work):
    speech, silence = Dictated(event("It ")), Dictated()
    model = serve(SAFE, speech, STEERS)
    TurnFactory(text="a")
    work(drafts)
    model.answer, late = silence, TurnFactory(text="b")
    let_it_be_noticed(work, model)
    speech.finish()
    silence.finish()
    work(late)
    assert (model.prompts()[-1], speech.closed) == (["a", "It Done.", "b"], 0)


def test_a_model_with_side_effects_is_never_asked_again(serve, work):
    async def answer(body, request):
        await asyncio.sleep(0.6 * (len(model.calls) == 1))  # three looks for news

    model = serve(answer=answer, shop=STEERS)
    TurnFactory(text="a")
    work(lambda: model.calls)
    work(TurnFactory(text="b"))
    assert model.prompts() == [["a"], ["a", "re: a", "b"]]


@pytest.mark.parametrize("failure", [lambda: web.Response(status=503), streamed], ids=["not sent", "broken"])
def test_a_taken_message_is_in_every_later_try_once(serve, work, failure):
    async def answer(body, request):
        if len(model.calls) in (1, 3):
            return await Dictated()(body, request)
        return failure() if len(model.calls) == 2 else completion("Done.")

    model = serve(SAFE, answer, STEERS)
    turn = TurnFactory(text="a")
    for calls, text in ((1, "b"), (3, "c")):
        work(lambda calls=calls: len(model.calls) == calls)
        last = TurnFactory(text=text)
    work(last)
    assert model.prompts() == [["a"], ["a\nb"], ["a\nb"], ["a\nb\nc"]]
    assert (replies(), fresh(last).merged_into) == (["Done."], turn.id)
