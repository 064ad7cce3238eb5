from outbox.base.files import Unavailable
from tests.factories import TurnFactory
from tests.harness.files import store
from tests.harness.steps import claim
from turns.intake.incoming import Quote
from turns.lifecycle import fetching
from turns.runners.base import Question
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
