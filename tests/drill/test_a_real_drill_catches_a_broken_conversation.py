"""One drill of a copy of the service in which merging, steering, drafts, choices, files and logs are each broken."""

import json

HIDE_THE_MERGED = "merged_turns = lambda *_: []"
RUN_THE_TAKEN_AGAIN = """
def put_back_unread(batch, turn, _):
    put_back(batch, turn, [one for one in merged_turns(batch, turn) if one.take_key])
"""
PASS_THE_NUMBER_ON = "read_answer = lambda turn, text, *more, real=read_answer: real(turn, text, *more) and text"
CHANGE_A_BYTE = "read = lambda *at, real=read: (data := real(*at))[:-1] + bytes([(data[-1] + 1) % 256])"
DRAFT_AFTER_THE_REPLY = """
from dataclasses import replace

async def send(self, message, http, real=Webhook.send):
    outcome = await real(self, message, http)
    print(message.context["name"], flush=True)
    if self.drafts and message.final:
        await real(self, replace(message, type="progress", revision=1, part={"text": "half", "draft": True}), http)
    return outcome

Webhook.send = send
"""


def test_the_drill_names_each_broken_promise(user):
    user.breaks("turns/runs/claims.py", HIDE_THE_MERGED)
    user.breaks("turns/lifecycle/merging.py", RUN_THE_TAKEN_AGAIN)
    user.breaks("turns/lifecycle/questions.py", PASS_THE_NUMBER_ON)
    user.breaks("raven_reliability/channels/webhook/__init__.py", DRAFT_AFTER_THE_REPLY)
    user.breaks("outbox/files/chunks.py", CHANGE_A_BYTE)

    status, out, _ = user.runs("--seconds=0", "--turns=0", "--fault=kill-web", "--json")

    findings = json.loads(out)["findings"]
    assert status == 1
    assert findings["lost"]["asks0-also"] == "it was merged into asks0-then, whose agent never read it"
    assert findings["lost"]["asks0"] == "its reply is not the agent's answer to it"
    assert findings["lost"]["safe-next0"] == "its file came back with other bytes"
    assert findings["repeated"]["effects-talk-correction0"] == "its side effect happened 2 times"
    assert findings["stranded"]["safe-talk-held0"] == "half an answer is still showing"
    assert findings["leaked"]["safe-next0"] == "it is in the log of a node"
