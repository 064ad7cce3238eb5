import pytest

from tests.harness.service import TOKEN
from tests.outbox.moves import OTHER_TOKEN


@pytest.fixture
def pull(configure):
    """Make `shop` a pull channel with some extra keys. `other` belongs to another client."""

    def apply(extra=""):
        configure(f"""
            agents.assistant.kind = "echo"
            clients.test = {{ token = "{TOKEN}", channels = ["shop"] }}
            clients.other = {{ token = "{OTHER_TOKEN}", channels = ["other"] }}
            channels.other = {{ kind = "pull", agent = "assistant" }}
            [channels.shop]
            kind = "pull"
            agent = "assistant"
            {extra}
        """)

    apply()
    return apply
