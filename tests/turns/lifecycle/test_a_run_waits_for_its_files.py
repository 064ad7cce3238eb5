from outbox.base.files import Unavailable
from outbox.models import FileUse
from tests.factories import TurnFactory
from tests.harness.files import store
from tests.harness.steps import claim, complete, fresh
from turns.intake import gathering
from turns.intake.incoming import Quote
from turns.lifecycle import fetching
from turns.models import Turn
from turns.operations.orphans import abandon_deliveries
from turns.runners.base import NotSent, Question
from turns.runs.results import finish


def photo(name):
    return {"url": f"platform:{name}", "name": name}


def fetches(clock):
    return [fetching.claim(fetch, clock.now()) for fetch in fetching.due(clock.now())]


def arrive(fetch):
    fetching.finish([(fetch.id, store(b"bytes", fetch.file["name"], uploader=""))])


def test_an_album_runs_once_all_its_files_are_stored_and_holds_up_nobody_else(chat, clock):
    chat.write(attachments=[photo("1.png")])
    chat.write(quotes=[Quote(kind="forward", attachments=[photo("2.png")])])
    chat.write("text", conversation="c2")
    first, second = sorted(fetches(clock), key=lambda fetch: fetch.file["name"])
    arrive(first), arrive(first)
    assert [run.text for run in chat.claim()] == ["text"]
    arrive(second)
    (run,) = claim()
    (own,), (quoted,) = run.attachments, run.messages[1]["quotes"][0]["attachments"]
    assert own == photo("1.png") | {"id": own["id"], "type": "image/png", "size": 5}
    assert quoted["size"] == 5


def test_only_what_the_platform_itself_gave_is_fetched(chat, clock):
    chat.write(attachments=[{"url": "https://elsewhere.example/a.png"}])
    TurnFactory(conversation="from a client", attachments=[photo("1.png")])
    assert (fetches(clock), len(chat.claim())) == ([], 2)


def test_a_fetch_whose_worker_died_is_taken_up_again(chat, clock):
    chat.write(attachments=[photo("1.png")])
    (fetch,) = fetches(clock)
    clock.advance(10)
    fetching.renew([fetch.id], clock.now())
    clock.advance(10)
    assert not fetches(clock)
    clock.advance(10)
    assert [again.tries for again in fetches(clock)] == [2]


def test_a_file_that_cannot_be_had_is_named_to_sender_and_agent(chat, clock):
    chat.write("see", attachments=[photo("shot")])
    while found := fetches(clock):
        tries = found[0].tries
        fetching.finish([(found[0].id, Unavailable("http_502", for_now=True))])
        clock.advance(60)
    assert (tries, chat.shown()) == (8, ["I could not get the file shot (http_502)."])
    assert claim()[0].prompt == "see\n[Attachment: shot platform:shot (could not be fetched: http_502)]"


def test_an_answer_waits_for_its_file_too(chat, clock):
    chat.write("help")
    finish([(chat.claim()[0].lease_id, Question("Send me the log."))])
    chat.shown()
    chat.write(attachments=[photo("log.txt")])
    assert not chat.claim()
    arrive(*fetches(clock))
    assert [(run.mode, run.attachments[0]["size"]) for run in claim()] == [("answer", 5)]


def test_after_the_notice_of_a_missing_file_the_sender_still_sees_that_work_goes_on(chat, clock):
    chat.write("see", attachments=[photo("shot")])
    chat.shown()
    fetching.finish([(fetches(clock)[0].id, Unavailable("not_found"))])
    chat.claim()
    assert (chat.shown(), len(chat.reactions)) == (["I could not get the file shot (not_found)."], 1)


def test_an_edited_caption_keeps_the_file_that_is_stored(chat, clock):
    chat.write("se", message_id="1", attachments=[photo("1.png")])
    arrive(*fetches(clock))
    chat.write("see", message_id="1", change="edited", attachments=[photo("1.png")])
    assert [(run.text, run.attachments[0]["size"]) for run in chat.claim()] == [("see", 5)]


def test_a_merged_message_that_is_given_another_file_does_not_run_without_it(chat, clock):
    chat.write("one")
    chat.write("two", message_id="2")
    finish([(chat.claim()[0].lease_id, NotSent("unreachable"))])
    chat.write("two", message_id="2", change="edited", attachments=[photo("1.png")])
    clock.advance(60)
    (run,) = claim()
    assert run.attachments == []
    complete(run)
    arrive(*fetches(clock))
    assert [(run.text, run.attachments[0]["size"]) for run in chat.claim()] == [("two", 5)]


def test_an_answer_brings_up_only_its_own_files(chat, clock):
    TurnFactory(conversation="c1", sender="ada", attachments=[photo("1.png"), {"name": "old", "missing": "gone"}])
    finish([(chat.claim()[0].lease_id, Question("And?"))])
    chat.shown()
    TurnFactory(conversation="c1", sender="ada", attachments=[{"name": "new", "missing": "gone"}])
    finish([(chat.claim()[0].lease_id, Question("More?"))])
    assert chat.shown() == [
        "I could not get the file old (gone).",
        "And?",
        "I could not get the file new (gone).",
        "More?",
    ]
    chat.write(attachments=[photo("2.png")])
    assert [fetch.file for fetch in fetches(clock)] == [photo("2.png")]


def test_a_retry_by_another_agent_may_read_the_files(chat, clock):
    turn = chat.write("see", attachments=[photo("1.png")])
    arrive(*fetches(clock))
    chat.write("/stop")
    for model in (Turn, FileUse):
        model.objects.update(agent="gone")
    chat.write("/retry")
    assert (fresh(turn).agent, FileUse.objects.get().agent) == ("assistant", "assistant")


def test_a_channel_that_has_left_the_configuration_holds_up_no_gathering(chat, clock, settings):
    turn = chat.write("see", wants_context=True)
    settings.CHANNELS = {}
    abandon_deliveries([turn.delivery_id])
    assert (gathering.claim([turn.id]), fresh(turn).gather_at) == ([], None)
