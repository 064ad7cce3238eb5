"""A cut looks the same to the client on either side of a commit; only the database can tell them apart."""

import asyncio
from collections import Counter

import psycopg
import pytest

from raven_reliability.drill.proxy import AFTER, BEFORE, Proxy
from tests.harness.postgres import Cluster


@pytest.mark.postgresql
def test_a_commit_cut_before_it_arrives_is_undone_and_one_cut_before_its_answer_stands():
    counts = Counter()

    async def cut_each(cluster):
        async with Proxy(cluster.port, 1, counts) as proxy:
            for side in (BEFORE, AFTER):
                async with await psycopg.AsyncConnection.connect(cluster.url_at(proxy.port)) as connection:
                    await connection.execute("INSERT INTO cuts VALUES (%s)", [side])
                    proxy.cut(side)
                    with pytest.raises(psycopg.OperationalError):
                        await connection.commit()

    with Cluster() as cluster, psycopg.connect(cluster.url, autocommit=True) as direct:
        direct.execute("CREATE TABLE cuts (side text)")
        asyncio.run(cut_each(cluster))
        assert direct.execute("SELECT side FROM cuts").fetchall() == [(AFTER,)]
    assert (counts[BEFORE], counts[AFTER]) == (1, 1)
