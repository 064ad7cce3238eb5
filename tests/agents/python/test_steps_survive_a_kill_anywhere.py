import json
from collections import Counter

from aiohttp import web

from tests.agents.python import stepping
from tests.fakes.server import FakeServer
from tests.harness.configs import client
from tests.harness.waiting import until

KEYS = ["think-0", "tool-0-0", "think-1", "tool-1-0", "tool-1-1", "think-2"]
PLACES = [f"{where} {key}" for key in KEYS for where in ("before", "inside", "after")]
IN_DOUBT = {
    "inside tool-1-0": ("refund", "again.\n\nBegun, but I do not know how it ended: refund."),
    "inside tool-1-1": ("send_receipt", "Done: refund.\n\nBegun, but I do not know how it ended: send_receipt."),
}
DONE_TWICE = {"inside tool-0-0": "find_order"} | {f"inside think-{n}": f"think-{n}" for n in range(3)}


class Model(FakeServer):
    """Looks an order up, then refunds it and sends a receipt, then says what the tools returned."""

    def __init__(self):
        super().__init__()
        self.asked = []

    async def handle(self, request):
        messages = (await request.json())["messages"]
        order, round = messages[0]["content"], sum(one["role"] == "assistant" for one in messages)
        self.asked.append(f"{order}: think-{round}")
        calls = [
            {"id": name, "function": {"name": name, "arguments": json.dumps({"order": order})}}
            for name in (["find_order"], ["refund", "send_receipt"], [])[round]
        ]
        results = " ".join(json.loads(one["content"])["ok"] for one in messages if one["role"] == "tool")
        said = {"role": "assistant", "content": results, "tool_calls": calls}
        return web.json_response({"choices": [{"message": said}]})


def serve(make_service, receiver, function):
    agent = f'[agents.assistant]\nkind = "python"\ntarget = "{stepping.__name__}.{function}"\nsteps = true\n'
    return make_service(agent + receiver.config() + client("shop"))


def ledger(service):
    return (service.home / "ledger").read_text().splitlines() if (service.home / "ledger").exists() else []


def crash(service):
    service.kill()
    (service.home / "restarted").touch()
    service.start()


def said(receiver, conversation):
    return [text for _, text in receiver.seen("reply", "notice", conversation=conversation)]


def test_the_documented_loop_repeats_no_ended_step_wherever_it_is_killed(make_service, receiver):
    with Model() as model:
        service = serve(make_service, receiver, "documented")
        service.env["MODEL_URL"] = model.url
        service.start()
        turns = {place: service.say(place, conversation=place) for place in PLACES}
        until(lambda: sum(line.endswith("standing") for line in ledger(service)) == len(PLACES))

        crash(service)

        for place, (_, notice) in IN_DOUBT.items():
            assert until(lambda place=place: said(receiver, place))[0].endswith(notice)
            assert max(Counter(line for line in ledger(service) if line.startswith(place)).values()) == 1
            service.say("/retry", conversation=place)
        for turn in turns.values():
            service.wait_for(turn, "completed", "delivered")

    for place in PLACES:
        assert said(receiver, place)[-1] == "find_order refund send_receipt"
        assert place in IN_DOUBT or len(said(receiver, place)) == 1
    repeats = DONE_TWICE | {place: step for place, (step, _) in IN_DOUBT.items()}
    done = Counter(ledger(service) + model.asked)
    assert {line: times for line, times in done.items() if times > 1} == {f"{a}: {b}": 2 for a, b in repeats.items()}


def test_an_async_agent_replays_its_branches_unless_it_spoke_without_a_key(make_service, receiver):
    service = serve(make_service, receiver, "branching").start()
    service.wait_for(service.say("nesting", conversation="nesting"), "completed", "delivered")
    assert said(receiver, "nesting") == ["2 refused"]
    branches, unkeyed = (service.say(text, conversation=text) for text in ("branches", "unkeyed"))
    until(lambda: {"branches: standing", "unkeyed: standing"} <= set(ledger(service)))
    until(lambda: service.rows("SELECT count(ended_at) FROM turns_step") == [(13,)])

    crash(service)

    service.wait_for(branches, "completed", "delivered")
    assert said(receiver, "branches") == ["On it", "[1, {'2': 3}]"]
    assert service.wait_for(unkeyed, "awaiting_confirmation")["reason"] == "interrupted"
    assert max(Counter(ledger(service)).values()) == 1
