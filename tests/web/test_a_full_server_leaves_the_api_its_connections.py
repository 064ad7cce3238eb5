from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psycopg
import pytest

from tests.harness.configs import client
from tests.harness.postgres import Cluster


@pytest.mark.postgresql
def test_a_request_that_found_no_connection_does_not_fail_the_next(make_service, receiver):
    def get(_):
        return service.api("GET", f"/turns/{turn}").status

    with Cluster() as postgres, ExitStack() as others:
        config = '[agents.assistant]\nkind = "echo"\n' + receiver.config() + client("shop")
        service = make_service(config, postgres.url, lease_seconds=600).start()
        others.callback(service.kill)
        service.wait_for(turn := service.say(), "completed", "delivered")
        with suppress(psycopg.OperationalError):
            for _ in range(1000):
                others.enter_context(service.connect())
        with ThreadPoolExecutor(12) as pool:
            assert any(503 in list(pool.map(get, range(24))) for _ in range(50))

        assert list(map(get, range(5))) == [200] * 5
