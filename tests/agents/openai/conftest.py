import pytest

from tests.fakes.model import Model


@pytest.fixture
def serve(agent):
    with Model() as model:

        def configured(keys="", answer=None, shop=""):
            agent(table=model.config(extra=keys), shop=shop)
            model.answer = answer
            return model

        yield configured
