"""These languages put no space between a span and the words around it, which CommonMark and Slack both expect."""

import pytest

from raven_reliability.channels.matrix import rendering as matrix
from raven_reliability.channels.slack import mrkdwn as slack
from raven_reliability.channels.telegram import rendering as telegram


@pytest.mark.parametrize(
    ("markdown", "html"),
    [
        ("**注意：**明天下雨", "<strong>注意：</strong>明天下雨"),
        ("**注意：**明天下雨，**建议：**带伞", "<strong>注意：</strong>明天下雨，<strong>建议：</strong>带伞"),
        ("これは**「重要」**です", "これは<strong>「重要」</strong>です"),
        ("**마크다운(Markdown)**의 문법", "<strong>마크다운(Markdown)</strong>의 문법"),
        ("他说**“好”**然后*走了。*Bob", "他说<strong>“好”</strong>然后<em>走了。</em>Bob"),
        ("~~取消。~~改期", "<s>取消。</s>改期"),
    ],
)
def test_matrix_shows_the_spans_that_were_meant(markdown, html):
    assert matrix.formatted("", markdown)["formatted_body"] == f"<p>{html}</p>"


@pytest.mark.parametrize("text", ["删除*.txt和*.md文件", "变量_名字_不变", "三 ** 四 ** 五", "**Status:**ready"])
def test_marks_that_are_no_emphasis_stay_text(text):
    assert telegram.render(text) == {"text": text}


def test_telegram_shows_the_spans_that_were_meant():
    assert telegram.render("**注意：**明天下雨，**建议：**带伞") == {
        "text": "注意：明天下雨，建议：带伞",
        "entities": [{"type": "bold", "offset": 0, "length": 3}, {"type": "bold", "offset": 8, "length": 3}],
    }


@pytest.mark.parametrize(
    ("markdown", "mrkdwn"),
    [
        ("**注意：**明天下雨，**建议：**带伞", "*注意：* 明天下雨， *建议：* 带伞"),
        ("运行`ls`即可", "运行 `ls` 即可"),
        ("un**believ**able (**so**).", "un\u200b*believ*\u200bable (*so*)."),
    ],
)
def test_slack_gets_the_word_boundaries_that_its_marks_need(markdown, mrkdwn):
    assert slack.render(markdown) == mrkdwn
