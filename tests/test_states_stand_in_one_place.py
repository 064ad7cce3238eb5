import ast
import re

from outbox.messages import states as message_states
from tests.harness.service import ROOT
from turns.lifecycle import states as turn_states


def drawn(page):
    (diagram,) = re.findall(r"```mermaid\nstateDiagram-v2\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return set(re.findall(r"(\w+) --> (\w+)", diagram))


def test_the_manual_draws_the_moves_of_a_turn():
    public, moves = turn_states.PUBLIC_STATE, turn_states.MOVES
    allowed = {(public[start], public[to]) for start in public for to in moves[start] if public[start] != public[to]}
    assert drawn("guarantees.md") == allowed


def test_every_state_has_its_moves():
    assert set(turn_states.MOVES) == set(turn_states.Phase)
    assert set(message_states.MOVES) == set(message_states.State)


def test_only_the_tables_assign_a_state():
    assigning = {
        str(path.relative_to(ROOT))
        for package in ("outbox", "turns")
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr in ("state", "phase")
    }
    assert assigning == {"turns/lifecycle/states.py", "outbox/messages/states.py", "outbox/messages/deliveries.py"}
