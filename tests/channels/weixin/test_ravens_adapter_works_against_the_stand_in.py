"""Weixin cannot be reached from a test. This holds our stand-in against a client that was written for the real one."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.fakes.weixin import PERSON, words

DATA = os.urandom(100_000)


@pytest.mark.raven
def test_it_logs_in_and_carries_text_and_media_both_ways(weixin, tmp_path):
    weixin.write(PERSON, items=[words("你好", ref_msg={"message_item": words("earlier")})])
    weixin.write("voice", items=[weixin.item("voice", DATA, text="spoken")])
    weixin.write("image", items=[weixin.item("image", DATA)])
    weixin.write("video", items=[weixin.item("video", DATA[:-1])])
    weixin.gives_urls = True
    weixin.write("file", items=[weixin.item("file", DATA, file_name="报告.pdf")])
    command = [os.environ["RAVEN_PYTHON"], Path(__file__).with_name("raven_echo.py"), weixin.url, tmp_path, "5"]
    subprocess.run(command, env={"HOME": str(tmp_path)}, cwd=tmp_path, check=True, timeout=180)

    assert (weixin.shown[PERSON], weixin.shown["voice"]) == (["[引用: earlier]\n你好"], ["[voice] spoken"])
    assert (weixin.files["image"], weixin.files["video"]) == ([("image", None, DATA)], [("video", None, DATA[:-1])])
    assert [(kind, name[-6:], data) for kind, name, data in weixin.files["file"]] == [("file", "报告.pdf", DATA)]
    assert {call["status"] for call in weixin.calls["sendtyping"]} == {1, 2}
    assert not weixin.refused
