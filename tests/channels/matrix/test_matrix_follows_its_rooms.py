"""Rooms change under the bot: they are upgraded, they turn encryption on, and their people come to be allowed."""

import pytest

from outbox.messages.queueing import announce
from outbox.models import Attempt, Channel, DeliveryRecord
from tests.harness.matrix_rig import Rig, error
from tests.harness.steps import claim, complete
from turns.models import Turn

PULL = {"agent": 'kind = "pull"', "extra": "placeholder_after_seconds = 0"}


@pytest.fixture
def rig(transactional_db, synapse, configure):
    with Rig(synapse, configure) as rig:
        yield rig


def heard():
    return list(Turn.objects.order_by("accepted_at", "number").values_list("text", flat=True))


def catch_up(rig):
    """Whatever happened before this has been read and acted on."""
    room = rig.person.room_with(rig.bot)
    rig.person.say(room, room)
    rig.until(lambda: room in heard())


def working_on_it(rig, room):
    rig.start(**PULL).person.say(room, "go")
    rig.until(lambda: rig.person.sees(room, rig.bot) and rig.person.events(room, rig.bot, "m.reaction"))


def settled(rig):
    rig.until(lambda: not DeliveryRecord.objects.filter(settled_at=None).exists())
    return sorted(DeliveryRecord.objects.values_list("state", "code"))


@pytest.mark.parametrize("running", [True, False])
def test_an_upgrade_is_followed_and_what_was_said_in_the_new_room_is_heard(rig, running):
    old = rig.person.room_with(rig.bot, preset="public_chat")
    rig.start() if running else rig.start().stop()
    new = rig.person.upgrade(old)
    rig.person.say(new, "hello")
    (rig if running else rig.start()).until(lambda: new in rig.bot.rooms() and rig.person.sees(new, rig.bot))
    assert heard() == ["hello"]


def test_whoever_upgrades_a_private_room_may_invite_us_to_the_new_one(rig):
    owner = rig.server.register("owner")
    old = owner.room_with(rig.bot, rig.person)
    rig.start()
    new = owner.upgrade(old)
    catch_up(rig)
    rig.stop()
    owner.call("POST", "rooms", new, "invite", body={"user_id": rig.bot.id})
    rig.start().until(lambda: new in rig.bot.rooms())
    assert Channel.objects.get().skipped_events == 0


def test_an_earlier_upgrade_is_followed_without_its_history_and_a_kick_is_respected(rig):
    rooms = [rig.person.room_with(rig.bot, preset="public_chat") for _ in range(2)]
    new, unwelcome = map(rig.person.upgrade, rooms)
    rig.person.say(new, "long ago")
    rig.bot.call("POST", "rooms", unwelcome, "join", body={})
    rig.person.call("POST", "rooms", unwelcome, "kick", body={"user_id": rig.bot.id})
    catch_up(rig.start())
    assert (new in rig.bot.rooms(), unwelcome in rig.bot.rooms(), "long ago" in heard()) == (True, False, False)


def test_a_reply_waits_for_the_new_room_and_goes_there(rig):
    old = rig.person.room_with(rig.bot)
    working_on_it(rig, old)
    new = rig.person.upgrade(old)
    complete(claim()[0], "done")
    rig.until(Attempt.objects.filter(outcome="blocked", code="room_upgraded").exists)
    assert not Channel.objects.get().held_at
    rig.person.call("POST", "rooms", new, "invite", body={"user_id": rig.bot.id})
    assert (settled(rig), rig.person.sees(new, rig.bot)) == ([("delivered", "")], ["done"])


def test_a_tombstone_cannot_send_our_words_to_an_unrelated_room(rig):
    room, other = rig.person.room_with(rig.bot), rig.person.room_with(rig.bot)
    rig.person.set_state(room, "m.room.tombstone", {"body": "", "replacement_room": other})
    rig.start()
    announce("shop", room, "key", "news", (), {})
    settled(rig)
    assert (rig.person.sees(room, rig.bot), rig.person.sees(other, rig.bot)) == (["news"], [])


def test_an_invitation_is_taken_up_once_its_sender_is_allowed(rig):
    newcomer = rig.server.register("newcomer")
    rig.start()
    room = newcomer.invite(rig.bot)
    newcomer.say(room, "hello")
    catch_up(rig)
    assert room not in rig.bot.rooms()
    catch_up(rig.stop().start(newcomer))
    assert room in rig.bot.rooms()
    rig.until(lambda: "hello" in heard())


def test_a_room_that_turns_encryption_on_is_told_so_and_gets_no_other_words(rig):
    room = rig.person.room_with(rig.bot)
    working_on_it(rig, room)
    rig.stop().person.set_state(room, "m.room.encryption", {"algorithm": "m.megolm.v1.aes-sha2"})
    complete(claim()[0], "a pending secret")
    announce("shop", room, "key", "a proactive secret", (), {})
    rig.fail("/sync", error(502), times=1000)  # so that only the send itself can find out
    rig.start(**PULL)
    assert settled(rig) == [("failed", "room_encrypted")] * 2
    assert not rig.person.events(room, rig.bot) + rig.person.events(room, rig.bot, "m.reaction")
    rig.faults.clear()
    (notice,) = rig.until(lambda: rig.person.sees(room, rig.bot))
    assert "cannot read encrypted rooms" in notice


def test_nothing_is_sent_while_we_cannot_tell_whether_a_room_is_encrypted(rig):
    room = rig.person.room_with(rig.bot)
    rig.start().fail("/state/m.room.encryption", error(502), times=1000)
    announce("shop", room, "key", "news", (), {})
    assert (rig.until(Attempt.objects.exclude(outcome="").first).outcome, rig.puts) == ("retry", [])
    rig.faults.clear()
    assert (settled(rig), rig.person.sees(room, rig.bot)) == ([("delivered", "")], ["news"])
