import asyncio
import time

import pytest

from outbox.base.http import open_session
from raven_reliability.channels.telegram.api import Account
from raven_reliability.channels.telegram.rendering import plain, render
from raven_reliability.channels.telegram.updates import Reader
from tests.fakes.telegram import Refused, units

AGENT = 'agents.assistant.kind = "echo"\n'
US = {"id": 42, "is_bot": True}
BEN = {"id": 8, "first_name": "Ben", "last_name": "B"}


def read(backlog=False, **fields):
    message = {"message_id": 1, "chat": {"id": -5}, "from": {"id": 7}} | fields
    return Reader("shop", Account(42, "Raven_bot", True), lambda *_: True).read({"message": message}, backlog)


@pytest.mark.parametrize(
    ("fields", "text", "addressed"),
    [
        ({"text": "@raven_bot, hi"}, "hi", True),
        ({"text": "ask @Raven_bot now"}, "ask now", True),
        ({"text": "@raven_bot2 me@raven_bot"}, "@raven_bot2 me@raven_bot", False),
        ({"text": "/stop@raven_bot"}, "/stop", True),
        ({"text": "hi", "reply_to_message": {"from": US}}, "hi", True),
        ({"text": "hi", "reply_to_message": {"from": US, "forum_topic_created": {}}}, "hi", False),
        ({"text": "see", "entities": [{"url": "https://a.test"}]}, "see\n[link: https://a.test]", False),
        ({"chat": {"id": 7}, "location": {"latitude": 1.5, "longitude": 2}}, "[location: 1.5, 2]", True),
        ({"chat": {"id": 7}, "sticker": {"emoji": "😀", "file_id": "s"}}, "[sticker: 😀]", True),
    ],
)
def test_a_message_is_read_as_its_writer_meant_it(fields, text, addressed):
    message = read(**fields)
    assert (message.text, message.addressed) == (text, addressed)


def rich(*blocks):
    return {"rich_message": {"blocks": list(blocks)}}


def paragraph(*text):
    return {"type": "paragraph", "text": list(text)}


def test_a_rich_message_is_read_with_its_structure_and_its_files():
    task = {"label": "1.", "blocks": [paragraph("pack")], "has_checkbox": True, "is_checked": True}
    link = {"type": "url", "text": {"type": "bold", "text": "the map"}, "url": "https://a.test"}
    message = read(
        **rich(
            {"type": "heading", "size": 2, "text": "Trip"},
            paragraph("See ", link, ", not ", {"type": "strikethrough", "text": "the guide"}),
            {"type": "list", "items": [task, {"label": "2.", "blocks": [paragraph("go")]}]},
            {"type": "table", "cells": [[{"text": "day"}, {"text": "a|b"}], [{"text": "Mon"}, {}]]},
            {"type": "pre", "language": "sh", "text": "ls"},
            {"type": "details", "summary": "More", "blocks": [{"type": "blockquote", "blocks": [paragraph("hm")]}]},
            {"type": "photo", "photo": [{"file_id": "small"}, {"file_id": "large"}], "caption": {"text": "View"}},
            {"type": "voice_note", "voice_note": {"file_id": "voice"}},
        )
    )
    assert message.text.split("\n\n") == [
        "## Trip",
        "See the map (https://a.test), not ~~the guide~~",
        "1. [x] pack\n2. go",
        "| day | a\\|b |\n| Mon |  |",
        "```sh\nls\n```",
        "More",
        "> hm",
        "View",
    ]
    assert [file.url for file in message.attachments] == ["telegram-file:large", "telegram-file:voice"]


@pytest.mark.parametrize(
    "mention", [{"type": "mention", "text": "@Raven_bot"}, {"type": "text_mention", "text": "Raven", "user": US}]
)
def test_a_rich_message_can_mention_us(mention):
    assert [read(**rich(paragraph(*text, " hi"))).addressed for text in ([mention], [])] == [True, False]


@pytest.mark.parametrize(
    "fields",
    [
        rich(paragraph("look"), {"type": "hologram"}),
        rich(paragraph("look", {"type": "hologram"})),
        {"caption": "look", "hologram": {}},
        {"caption": "look", "document": {"file_id": "x" * 3000}},
    ],
    ids=range(4),
)
def test_the_agent_is_told_when_only_part_of_a_message_can_be_read(fields):
    message = read(**fields)
    assert (message.text, message.unreadable) == ("look\n\n[Part of this message could not be read.]", False)


def test_a_poll_and_a_checklist_come_with_their_items():
    poll = {"question": "When?", "options": [{"text": "Mon"}, {"text": "Tue"}]}
    assert read(poll=poll).text == "[poll: When?]\n- Mon\n- Tue"
    assert read(checklist={"title": "Trip", "tasks": [{"text": "pack"}]}).text == "[checklist: Trip]\n- pack"


def test_a_forward_is_quoted_and_neither_commands_nor_mentions():
    origin = {"type": "user", "sender_user": {"id": 8, "first_name": "Ada\nL."}}
    message = read(text="/stop@raven_bot\nyes", forward_origin=origin)
    assert (message.text, message.addressed) == ("", False)
    assert quotes(message) == [("forward", "8", "Ada\nL.", "/stop@raven_bot\nyes", [])]


def quotes(message):
    return [
        (one.kind, one.sender, one.sender_name, one.text, [file.url for file in one.attachments])
        for one in message.quotes
    ]


CHART = {"from": BEN, "caption": "Disk is full. Act!", "photo": [{"file_id": "f"}]}
NEWS = {"type": "channel", "chat": {"id": -9, "title": "News"}}


@pytest.mark.parametrize(
    ("fields", "quote"),
    [
        ({"reply_to_message": CHART}, ("reply", "8", "Ben B", "Disk is full. Act!", ["telegram-file:f"])),
        ({"reply_to_message": CHART, "quote": {"text": "Act!"}}, ("quote", "8", "Ben B", "Act!", ["telegram-file:f"])),
        ({"external_reply": {"origin": NEWS}, "quote": {"text": "Rain"}}, ("quote", "-9", "News", "Rain", [])),
        (
            {"reply_to_message": {"from": BEN, "text": "psst", "forward_origin": {"sender_user_name": "Cy"}}},
            ("reply", "", "Cy", "psst", []),
        ),
    ],
    ids=["reply", "passage", "another chat", "a forward"],
)
def test_what_a_message_replies_to_comes_apart_from_its_own_words(fields, quote):
    message = read(text="@raven_bot why?", **fields)
    assert (message.text, message.attachments, quotes(message)) == ("why?", (), [quote])


@pytest.mark.parametrize("source", [{"from": BEN, "giveaway": {}}, {"from": {"id": "8" * 600}, "text": "hi"}])
def test_a_reply_to_something_unreadable_goes_on_and_says_so(source):
    message = read(text="@raven_bot why?", reply_to_message=source)
    assert (message.text, message.quotes, message.omitted) == ("why?", (), True)


def test_a_forward_that_cannot_be_read_is_never_passed_over_in_silence():
    assert read(forward_origin=NEWS, giveaway={}).unreadable
    assert read(forward_origin=NEWS, caption="look", hologram={}).incomplete
    assert read(forward_origin=NEWS, text="😀" * 300_000).incomplete


def test_a_speaker_in_a_group_always_has_a_name():
    messages = [read(text="hi", **{"from": BEN}), read(text="hi"), read(text="hi", chat={"id": 7})]
    assert [(one.sender_name, one.direct) for one in messages] == [("Ben B", False), ("7", False), ("", True)]


@pytest.mark.parametrize(
    ("fields", "for_others", "addressed"),
    [
        ({"text": "@bob is this safe?"}, True, False),
        ({"text": "Ben, safe?", "entities": [{"offset": 0, "user": BEN}]}, True, False),
        ({"text": "safe?", "reply_to_message": CHART}, True, False),
        ({"text": "@bob is this safe?", "reply_to_message": {"from": US}}, True, False),
        ({"text": "assign it to @bob", "reply_to_message": {"from": US}}, False, True),
        ({"text": "@bob and @raven_bot: safe?"}, False, True),
        ({"text": "yes", "reply_to_message": {"from": {"id": 7}}}, False, False),
        ({"text": "yes", "reply_to_message": {"from": BEN, "forum_topic_created": {}}}, False, False),
        ({"text": "to bob@a.test"}, False, False),
        ({"text": "@bob", "chat": {"id": 7}}, False, True),
    ],
)
def test_a_remark_to_someone_else_is_told_from_one_to_us(fields, for_others, addressed):
    message = read(**fields)
    assert (message.for_others, message.addressed) == (for_others, addressed)


@pytest.mark.parametrize("note", ["message_auto_delete_timer_changed", "chat_background_set", "write_access_allowed"])
def test_telegrams_own_notes_are_no_messages(note):
    assert read(chat={"id": 7}, **{note: {}}) is None


def test_only_a_forum_topic_is_a_lane_of_its_own():
    lanes = [read(text="hi", message_thread_id=9, is_topic_message=topic).conversation for topic in (True, False)]
    assert lanes == ["-5:9", "-5"]


def test_a_photo_arrives_as_the_id_of_its_largest_size():
    message = read(caption="look", photo=[{"file_id": "small"}, {"file_id": "large"}])
    assert (message.text, [file.url for file in message.attachments]) == ("look", ["telegram-file:large"])


def test_a_backlog_keeps_its_dates_so_that_it_answers_no_later_question():
    date = int(time.time()) - 600
    assert read(backlog=True, text="yes", date=date).written_at.timestamp() == date + 1


def test_entities_are_counted_in_utf16_after_the_preface():
    assert render("😀 **b** [l](https://a.test)\n\n```py\n@x\n```", "(P) ") == {
        "text": "(P) 😀 b l\n\n@x",
        "entities": [
            {"type": "bold", "offset": 7, "length": 1},
            {"type": "text_link", "offset": 9, "length": 1, "url": "https://a.test"},
            {"type": "pre", "offset": 12, "length": 2, "language": "py"},
        ],
    }


@pytest.mark.parametrize(
    "source",
    [
        "@alice",
        "@**alice**",
        "&#64;alice",
        "\\@alice",
        "é@alice",
        "http://x/@alice",
        "`@alice` " * 101,
        "[x](tg://user?id=7)",
    ],
    ids=lambda source: source[:20],
)
def test_an_agents_text_pings_nobody(source):
    for form in (render(source), plain(source)):
        assert "@alice" not in form["text"]
        assert {entity["type"] for entity in form.get("entities", [])} <= {"bold"}


@pytest.mark.parametrize(
    "source", ["@a " * 4000, "😀" * 5000, f"|{'w' * 40}|b|\n|-|-|\n" + "|a|b|\n" * 600], ids=["names", "emoji", "table"]
)
def test_every_chunk_fits_with_its_preface(configure, telegram, source):
    for part in configure(AGENT + telegram.config()).channels["shop"].plan(source, ()):
        for form in (render, plain):
            assert units(form(part["text"], "(Possible repeat) (Sent late) ")["text"]) <= 4096


def test_two_channels_cannot_share_a_bot(configure, telegram):
    problems = list(configure(AGENT + telegram.config() + telegram.config(name="other")).problems())
    assert problems == [("channels.other.bot_token", "is also the token of channels.shop; give each its own bot")]


def test_doctor_says_what_to_mend_and_never_polls(configure, telegram):
    channel = configure(AGENT + telegram.config(allow_from='["@alice"]')).channels["shop"]

    async def faults():
        async with open_session() as http:
            return " ".join(finding.text for finding in await channel.examine(http) if not finding.ok)

    telegram.webhook, telegram.faults["getMe"] = "https://a.test", [Refused(401, "Unauthorized")]
    assert "@BotFather" in asyncio.run(faults())
    found = asyncio.run(faults())
    assert ("deleteWebhook" in found, "numeric" in found, telegram.made("getUpdates")) == (True, True, [])
