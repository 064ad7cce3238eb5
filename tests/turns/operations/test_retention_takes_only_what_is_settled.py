import pytest
from django.apps import apps
from django.contrib.admin.models import CHANGE, LogEntry
from django.core import serializers
from django.db.models import BinaryField, JSONField, TextField

from outbox.base.errors import WrongState
from outbox.messages.context import amend_context
from outbox.models import Attempt, Conversation, DeliveryRecord, Message
from outbox.operations.deliveries import cancel_delivery, redeliver
from tests.factories import TurnFactory
from tests.fakes import agents
from tests.harness.configs import client
from tests.harness.steps import claim, complete, deliver, emit, fresh, perform_one, report, sends
from tests.harness.waiting import until
from tests.turns.operations.test_commands import run
from turns.lifecycle.history import with_history
from turns.lifecycle.states import can_retry
from turns.models import Lease, RemoteCancel, Turn
from turns.operations import retention
from turns.operations.retry_and_cancel import cancel_turn
from turns.runners.base import Question
from turns.runners.verbs import BeginStep, EndStep
from turns.runs.results import finish

pytestmark = pytest.mark.django_db

DAY = 86400
MODELS = (Turn, Lease, DeliveryRecord, Message, Attempt, Conversation)
OUR_MODELS = [model for app in ("turns", "outbox") for model in apps.get_app_config(app).get_models()]


def everything():
    return "".join(serializers.serialize("json", model.objects.order_by("pk")) for model in OUR_MODELS)


def test_content_is_erased_after_its_days_and_a_duplicate_is_still_a_duplicate(clock):
    said = {"message_id": "m", "text": "canary", "attachments": [{"name": "canary", "url": "https://x.example/"}]}
    turn = TurnFactory(**said, context={"to": "canary"}, sender_name="canary", quotes=[{"text": "canary"}])
    (asking,) = claim()
    perform_one(asking.lease_id, BeginStep(key="canary"))
    perform_one(asking.lease_id, EndStep(key="canary", result="canary"))
    finish([(asking.lease_id, Question("canary?", handle="canary", choices=["canary"]))])
    deliver()
    TurnFactory(text="canary")
    complete(*claim(), "canary")
    clock.advance(5 * DAY)
    while messages := sends():
        report(*messages, receipt={"echo": "canary"})
    RemoteCancel.objects.create(turn_id=turn.id, agent="gone", handle="canary", due_at=clock.now())

    clock.advance(29 * DAY)
    assert run("purge") == "Deleted 0 deliveries, and erased the content of 0.\n"
    clock.advance(2 * DAY)
    assert run("purge", "--dry-run").endswith("erase the content of 2.\n")
    assert "canary" in everything()
    run("purge")
    amend_context(turn.delivery_id, {"late": "canary"})

    assert "canary" not in everything()
    assert TurnFactory(**said).id == turn.id


def test_no_column_can_hold_content_unless_retention_knows_of_it():
    """Erase a new column in the test above, or say here why it may stay."""
    erased = {"Turn.text", "Turn.attachments", "Turn.reply", "Turn.handle", "Turn.question", "Turn.answer"}
    erased |= {"Turn.about", "Turn.prompt", "Turn.question_rules", "Turn.take_key"}
    erased |= {"Message.part", "Message.receipt", "DeliveryRecord.context", "RemoteCancel.handle"}
    erased |= {"DeferredMessage.message"}  # its row goes once it is a turn
    erased |= {"StoredFile.name", "FileChunk.data", "Fetch.file", "Step.key", "Step.result"}
    ids = {"Turn.message_id", "Turn.sender", "Turn.origin", "Conversation.address"}
    ids |= {"Channel.cursor", "BackupStamp.paused_before", "Turn.empty_takes", "Journal.takes", "Journal.owed"}
    ids |= {"Turn.kept_policy", "Heartbeat.knows"}  # from the configuration

    assert erased | ids == {
        f"{model.__name__}.{field.name}"
        for model in OUR_MODELS
        for field in model._meta.concrete_fields
        if isinstance(field, TextField | JSONField | BinaryField)
    }


def test_a_remote_cancel_that_can_still_be_made_keeps_its_handle(clock, configure):
    turn = TurnFactory()
    complete(*claim())
    deliver()
    configure('[agents.remote]\nkind = "a2a"\nurl = "http://127.0.0.1:9"')
    clock.advance(31 * DAY)
    RemoteCancel.objects.create(turn_id=turn.id, agent="remote", handle={"task": "t"}, due_at=clock.now())

    assert run("purge").endswith("the content of 1.\n")
    assert RemoteCancel.objects.exists()


def test_records_go_with_their_log_entries_and_emptied_conversations(clock, admin_user, monkeypatch):
    monkeypatch.setattr(retention, "BATCH_SIZE", 2)
    old = [TurnFactory(conversation=name) for name in ("a", "b", "lively")]
    for claimed in claim():
        complete(claimed)
    deliver()
    clock.advance(181 * DAY)
    new = TurnFactory(conversation="lively")
    for pk in (old[0].id, old[1].delivery_id, new.id):
        LogEntry.objects.create(user=admin_user, object_id=pk, action_flag=CHANGE)

    assert run("purge") == "Deleted 3 deliveries, and erased the content of 0.\n"

    assert [model.objects.count() for model in MODELS] == [1, 0, 1, 0, 0, 1]
    assert LogEntry.objects.get().object_id == new.id


def test_nothing_unsettled_or_failed_is_purged(clock):
    TurnFactory(conversation="failed")
    complete(*claim())
    report(*sends(), "rejected")
    running = TurnFactory(conversation="withdrawn while it runs")
    emit(claim()[0].lease_id, "k", "so far", ())
    cancel_delivery(running.delivery_id)
    TurnFactory(conversation="pending")
    complete(*claim())
    TurnFactory(conversation="waiting")
    before = everything()
    clock.advance(400 * DAY)

    run("purge")

    assert everything() == before


def test_an_erased_turn_is_neither_retried_nor_redelivered(clock, api):
    turn = TurnFactory()
    cancel_turn(turn.id, 1)
    cancel_delivery(turn.delivery_id)
    clock.advance(31 * DAY)
    run("purge")

    assert api("POST", f"/turns/{turn.id}/retry", {"runs": 1}).status_code == 409
    assert run("retry", "--all") == "Retried 0; skipped 0.\n"
    for command in ("retry", "redeliver"):
        assert "it is cancelled, and its content has been erased\n" in run(command, turn.id)
    with pytest.raises(WrongState, match="erased"):
        redeliver(turn.delivery_id)
    TurnFactory(text="/retry")
    assert deliver() == [("notice", "There is nothing to retry.")]
    assert not can_retry(fresh(turn), fresh(turn).delivery)


def test_an_erased_turn_drops_out_of_history(clock, configure):
    model = '[agents.assistant]\nkind = "openai"\nurl = "http://127.0.0.1:9/v1"\nmodel = "m"\n'
    configure(f'{model}[channels.shop]\nkind = "pull"\nagent = "assistant"')
    for text in ("old", "recent"):
        TurnFactory(text=text)
        complete(*claim())
        deliver()
        clock.advance(20 * DAY)
    run("purge")

    TurnFactory()
    assert with_history(claim(), 20)[0].history == (("recent", "done"),)


def test_a_worker_purges_by_itself(make_service, receiver):
    service = make_service(f"{agents.table()}{receiver.config()}{client('shop')}[retention]\ntext_days = 1e-9").start()
    service.wait_for(service.say("canary"), "completed", "delivered")
    (service.home / "db.before-migration-20300101T000000.sqlite3").write_text("canary")

    service.restart()  # it looks when it starts, and then once a minute

    until(lambda: service.rows("SELECT text, reply FROM turns_turn") == [("", "")])
    until(lambda: not list(service.home.glob("db.before-*")))
    until(lambda: not any(b"canary" in file.read_bytes() for file in service.home.glob("db.*")))
