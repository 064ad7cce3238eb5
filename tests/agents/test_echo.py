from tests.factories import TurnFactory
from tests.harness.steps import deliver


def test_echo_says_the_message_back(agent, work):
    agent()
    assert work(TurnFactory(text="hello")).state == "completed"
    assert deliver() == [("reply", "hello")]
