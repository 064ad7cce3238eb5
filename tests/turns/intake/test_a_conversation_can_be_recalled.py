from outbox.models import Channel, DeliveryRecord
from tests.harness import steps
from tests.harness.chat import Platform
from turns.intake.recalling import newest_context, recall


def test_the_newest_context_is_that_of_the_latest_message_which_had_one(chat):
    for context in ({"token": "old"}, {"token": "new"}, {}):
        chat.write("hello", context=context)
    chat.write("hello", conversation="c2", context={"token": "another's"})
    channel = Channel.objects.get()
    assert (newest_context(channel, "c1"), newest_context(channel, "c3")) == ({"token": "new"}, {})


def test_no_agent_gets_a_context_that_is_a_credential(chat, monkeypatch):
    monkeypatch.setattr(Platform, "context_is_credential", True)
    chat.write("hello", context={"token": "secret"})
    assert [run.context for run in chat.claim()] == [{}]


def test_what_either_side_said_is_recalled_only_there_and_until_it_is_erased(chat):
    chat.write("hello", message_id="theirs")
    steps.complete(*chat.claim(), "good day")
    chat.shown()
    ids = "theirs", *chat.posts
    assert [recall("shop", "c1", one).text for one in ids] == ["hello", "good day"]
    assert [recall("shop", "c2", one) for one in ids] == [None, None]
    DeliveryRecord.objects.update(erased=True)
    assert [recall("shop", "c1", one) for one in ids] == [None, None]
