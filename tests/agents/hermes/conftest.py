import pytest

from tests.fakes.hermes import KEY, FakeHermes


@pytest.fixture
def remote(configure, receiver, work):
    """A stand-in hermes behind the webhook channel `shop`."""
    with FakeHermes() as remote:

        def use(keys="", shop="", url=remote.url):
            table = f'[agents.assistant]\nkind = "hermes"\nurl = "{url}"\napi_key = "{KEY}"\n{keys}\n'
            return configure(table + receiver.config(extra=shop)).agents["assistant"]

        remote.use = use
        use()
        yield remote
