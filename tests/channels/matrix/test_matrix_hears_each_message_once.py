import pytest

from outbox.models import Channel
from tests.harness.matrix_rig import Rig, error
from tests.harness.steps import fresh
from tests.harness.synapse import in_thread
from turns.models import Turn


@pytest.fixture
def rig(transactional_db, synapse, configure):
    with Rig(synapse, configure) as rig:
        yield rig


def heard():
    return list(Turn.objects.order_by("accepted_at", "number").values_list("text", flat=True))


def heard_before_the_end(rig, room):
    """Events are read in order, so whatever came before this one has been judged."""
    rig.person.say(room, f"{rig.bot.id}: the end")
    rig.until(lambda: "the end" in heard())
    return [text for text in heard() if text != "the end"]


def test_the_first_start_replays_no_history(rig):
    joined, invited = rig.person.room_with(rig.bot), rig.person.invite(rig.bot)
    rig.person.say(joined, "old")
    rig.person.say(invited, "old too")
    rig.start()
    assert heard_before_the_end(rig, invited) == []


def test_a_backlog_longer_than_a_sync_is_heard_whole_and_in_order(rig, monkeypatch):
    monkeypatch.setattr("raven_reliability.channels.matrix.api.PAGE_SIZE", 3)
    room = rig.person.room_with(rig.bot)
    rig.person.say(room, "old")
    rig.start().stop()
    for number in range(28):
        rig.person.say(room, f"m{number}")
    rig.start()
    assert heard_before_the_end(rig, room) == [f"m{number}" for number in range(28)]


def test_on_joining_only_what_followed_the_invitation_is_heard(rig):
    rig.start().stop()
    strangers_room, room = rig.server.register("stranger").invite(rig.bot), rig.person.invite()
    rig.person.say(room, "before")
    rig.person.call("POST", "rooms", room, "invite", body={"user_id": rig.bot.id})
    rig.person.say(room, "after")
    rig.start()
    assert heard_before_the_end(rig, room) == ["after"]
    assert strangers_room not in rig.bot.call("GET", "joined_rooms")["joined_rooms"]
    rig.until(Channel.objects.filter(ignored_messages=1).exists)


def test_an_invitation_that_cannot_be_taken_up_yet_survives_a_restart_and_blocks_nothing(rig):
    room = rig.person.room_with(rig.bot)
    rig.start().fail("/join", error(502), times=1000)
    later = rig.person.invite(rig.bot)
    rig.person.say(later, "waiting")
    assert heard_before_the_end(rig, room) == []
    rig.until(lambda: Channel.objects.get().cursor["invited"])
    rig.stop().faults.clear()
    rig.start().until(lambda: "waiting" in heard())


def test_the_token_stays_put_until_its_messages_are_stored(rig, monkeypatch):
    room, tries = rig.person.room_with(rig.bot), []
    rig.start()
    with monkeypatch.context() as patch:
        patch.setattr("raven_reliability.worker.admitting.accept", lambda *_: tries.append(1) or 1 / 0)
        rig.person.say(room, "hello")
        rig.until(lambda: tries)
    assert heard_before_the_end(rig, room) == ["hello"]


def test_a_replayed_message_is_one_turn_though_its_room_has_since_become_a_group(rig):
    room, third = rig.person.room_with(rig.bot), rig.server.register("third")
    rig.start()
    cursor = Channel.objects.get().cursor
    rig.person.say(room, f"{rig.bot.id}: hello")
    rig.until(heard)
    rig.person.call("POST", "rooms", room, "invite", body={"user_id": third.id})
    rig.stop()
    Channel.objects.update(cursor=cursor)
    assert heard_before_the_end(rig.start(), room) == ["hello"]


def test_another_account_does_not_inherit_the_token(rig):
    rig.start().stop()
    rig.bot = rig.server.register("bot")
    room = rig.person.room_with(rig.bot)
    rig.person.say(room, "old")
    assert heard_before_the_end(rig.start(), room) == []


def test_in_a_group_a_mention_starts_a_turn_which_is_answered_in_its_thread(rig):
    stranger = rig.server.register("stranger")
    room = rig.person.room_with(rig.bot, stranger)
    rig.start()
    rig.person.say(room, f"small talk about {rig.bot.id}.example")
    stranger.say(room, f"{rig.bot.id}: not allowed")
    pill = f'<a href="https://matrix.to/#/{rig.bot.id}">R &amp; D</a>: hello'
    root = rig.person.say(room, "R & D: hello", {"formatted_body": pill, "m.mentions": {"user_ids": [rig.bot.id]}})
    rig.person.say(room, "@bob more small talk", in_thread(root))
    rig.person.say(room, "!status", in_thread(root))
    assert heard_before_the_end(rig, room) == ["hello", "!status"]
    rig.until(Channel.objects.filter(ignored_messages=1).exists)
    assert Turn.objects.filter(conversation__address=f"{room}/{root}").count() == 2
    rig.settle()
    (answer,) = [one["content"] for one in rig.person.events(room, rig.bot) if one["content"]["body"] == "hello"]
    assert (answer["m.relates_to"]["rel_type"], answer["m.relates_to"]["event_id"]) == ("m.thread", root)


def test_broken_edits_notices_quotes_and_our_own_words_are_not_heard(rig):
    room = rig.person.room_with(rig.bot)
    rig.start(rig.bot)
    first = rig.person.say(room, "first")
    rig.person.say(room, "* edited", {"m.relates_to": {"rel_type": "m.replace", "event_id": first}})
    rig.person.say(room, "beep", {"msgtype": "m.notice"})
    rig.bot.say(room, "our own")
    reply = {"m.relates_to": {"m.in_reply_to": {"event_id": first}}}
    rig.person.say(room, f"> <{rig.person.id}> first\n> line\n\n> my own quote", reply)
    assert heard_before_the_end(rig, room) == ["first", "> my own quote"]
    assert {turn.conversation.address for turn in Turn.objects.all()} == {room}


def test_the_agent_is_told_of_a_file_that_is_not_there_and_of_a_place_that_cannot_be_read(rig):
    room = rig.person.room_with(rig.bot)
    rig.start()
    rig.person.say(room, "look", {"msgtype": "m.image", "url": "mxc://localhost/a", "filename": "a.png", "info": []})
    rig.person.say(room, "here", {"msgtype": "m.location", "geo_uri": "geo:" + "1" * 3000})
    assert heard_before_the_end(rig, room) == ["look", "here\n\n[Part of this message could not be read.]"]
    (file,) = rig.until(Turn.objects.filter(text="look", fetching=0).first).attachments
    assert file == {"url": "mxc://localhost/a", "name": "a.png", "missing": "not_found"}


def test_content_that_cannot_be_read_gets_a_notice(rig):
    room = rig.person.room_with(rig.bot)
    rig.start()
    rig.person.say(room, "a.txt", {"msgtype": "m.file", "url": 7})
    rig.person.say(room, "a.txt", {"msgtype": "m.file", "url": "mxc://localhost/" + "a" * 3000})
    rig.person.say(room, "", {"msgtype": "org.example.hologram"})
    rig.person.send(room, {"org.matrix.msc3381.poll.start": {}}, "org.matrix.msc3381.poll.start")
    rig.person.send(room, {"algorithm": "m.megolm.v1.aes-sha2", "ciphertext": "x"}, "m.room.encrypted")
    assert heard_before_the_end(rig, room) == [""] * 5
    rig.settle()
    assert rig.person.sees(room, rig.bot).count("I cannot read this kind of message. Please send it as text.") == 5


def test_an_encrypted_room_is_refused_once(rig):
    plain = rig.person.room_with(rig.bot)
    rig.start()
    encryption = {"type": "m.room.encryption", "state_key": "", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}
    room = rig.person.invite(rig.bot, initial_state=[encryption])
    rig.until(lambda: rig.person.sees(room, rig.bot))
    rig.person.send(room, {"algorithm": "m.megolm.v1.aes-sha2", "ciphertext": "x"}, "m.room.encrypted")
    rig.person.say(room, "in the clear")
    assert heard_before_the_end(rig, plain) == []
    rig.settle()
    (refusal,) = rig.person.sees(room, rig.bot)
    assert "cannot read encrypted rooms" in refusal


def test_a_listener_that_is_refused_is_unhealthy_until_a_sync_succeeds(rig):
    room = rig.person.room_with(rig.bot)
    rig.start().stop().fail("/sync", error(401, "M_UNKNOWN_TOKEN"), times=1000)
    channel = Channel.objects.get()
    rig.start().until(lambda: fresh(channel).deaf_code == "M_UNKNOWN_TOKEN")
    rig.person.say(room, "meanwhile")
    rig.faults.clear()
    rig.until(lambda: heard() == ["meanwhile"] and not fresh(channel).deaf_code)
