"""Fetch what a thread said before a message."""

from collections.abc import Iterator

from raven_reliability.channels.chat import WATCHED_SECONDS, ChatTransport
from raven_reliability.channels.discord.api import Api, Json, is_last
from raven_reliability.channels.discord.content import is_a_bots, is_written, quote_of
from raven_reliability.channels.discord.looking import author_of, replied_to
from raven_reliability.channels.discord.places import Place, seconds_between
from raven_reliability.channels.reading import UNREADABLE
from raven_reliability.channels.threads import thread_context
from turns.intake.incoming import About, Quote, Wanted

STARTER = 21  # a type of message. It refers to the message in the channel that the thread began from
SAME_ANSWER_SECONDS = 30


async def gather(transport: ChatTransport, api: Api, bot: str, wanted: Wanted) -> About:
    place = Place.model_validate(wanted.context)
    after = int(Place.model_validate(wanted.since).message or 0) if wanted.since else 0
    page = await api.page(place.channel, before=place.message)
    quotes = [_quote(transport, post, bot) for post in _without_answers(page, bot) if int(post["id"]) > after]
    # No posts may mean no permission to read them. But a forum's first post has the id of its thread.
    is_unreadable = not page and place.message != place.channel
    more = None in quotes or is_unreadable or not is_last(page, after)
    return thread_context(transport, list(filter(None, quotes)), more=more, us=bot)


def _without_answers(page: list[Json], bot: str) -> Iterator[Json]:
    """The agent knows its own answers: each reply of ours, and its further chunks. It never saw a proactive message."""
    answer = None
    for post in page:
        if post.get("type") == STARTER:
            yield post
        elif author_of(post) == bot and (replied_to(post) or (answer and _continues(answer, post))):
            answer = post
        elif is_written(post):
            yield post


def _continues(answer: Json, post: Json) -> bool:
    # An answer that was edited into its placeholder is younger than its id.
    seconds = SAME_ANSWER_SECONDS + (WATCHED_SECONDS if answer.get("edited_timestamp") else 0)
    return seconds_between(answer["id"], post["id"]) < seconds


def _quote(transport: ChatTransport, post: Json, bot: str) -> Quote | None:
    """None if it has to be left out."""
    try:
        post = post["referenced_message"] if post.get("type") == STARTER else post
        if is_a_bots(post) and author_of(post) not in (bot, *transport.context_from):
            return None  # `allow_from = ["*"]` means people
        return quote_of(post, "thread")
    except UNREADABLE:
        return None
