from outbox.models import Channel
from tests.channels.discord.server import MENTION, texts
from tests.fakes.discord_world import STRANGER


def test_a_strangers_new_messages_are_counted_and_make_no_turn(chat):
    message = chat.say(author=STRANGER)
    chat.edit(message, f"{MENTION} an edit is no new message")
    chat.say("hello", chat.direct(STRANGER), author=STRANGER)
    chat.say(f"{MENTION} allowed")

    chat.run_until(Channel.objects.filter(ignored_messages=2).exists)

    assert (Channel.objects.get().transport.strangers.count, texts()) == (2, ["allowed"])
