"""Twenty 50 MiB transfers at once: what they add to the service's memory, and to other turns' latency."""

import asyncio
import hashlib
import os
import statistics
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import count

import aiohttp

from tests.benchmarks.rig import DATABASES, HEADERS, median, megabytes, rig

TRANSFERS, MIB = 20, 50
QUIET_TURNS = 200


def measure(postgres, runs):
    return {"20_transfers_of_50_mib": {name: median(runs, beside_transfers, postgres, name) for name in DATABASES}}


def beside_transfers(postgres, database):
    with rig(postgres, database) as (service, sink), ProcessPoolExecutor(1) as elsewhere:
        service.start()
        numbers = count()

        def latency():
            number, began = next(numbers), time.time()
            service.say(str(number), conversation=str(number))
            while len(sink.arrivals) <= number and time.time() < began + 30:
                time.sleep(0.002)
            return 1000 * (sink.arrivals[number][0] - began)

        def beside(direction, argument):
            began, job, latencies = time.time(), elsewhere.submit(direction, service.url, argument), []
            peak = [memory]
            watcher = threading.Thread(target=watch_memory, args=(service, job, peak))
            watcher.start()
            while not job.done():
                latencies.append(latency())
            watcher.join()
            name = direction.__name__
            figures[f"{name}_seconds"] = time.time() - began
            figures[f"{name}_added_megabytes"] = max(peak) - memory
            figures[f"{name}_times_the_p99"] = p99(latencies) / figures["quiet_p99_ms"]
            return job.result()

        figures = {"quiet_p99_ms": p99([latency() for _ in range(QUIET_TURNS + 20)][20:])}
        memory = megabytes(service)
        beside(download, beside(upload, os.urandom(2**20)))
        return figures


def p99(latencies):
    return statistics.quantiles(latencies, n=100, method="inclusive")[98]


def watch_memory(service, job, peak):
    while not job.done():
        peak.append(megabytes(service))
        time.sleep(1)


def upload(url, mebibyte):
    async def pieces():
        for _ in range(MIB):
            yield mebibyte

    async def one(http, _):
        async with http.post(f"{url}/api/v1/files", data=pieces()) as response:
            assert response.status == 201
            return (await response.json())["id"], hashlib.sha256(mebibyte).digest()

    return at_once(one, range(TRANSFERS))


def download(url, files):
    async def one(http, file):
        async with http.get(f"{url}/api/v1/files/{file[0]}") as response:
            for _ in range(MIB):
                assert hashlib.sha256(await response.content.readexactly(2**20)).digest() == file[1]

    return at_once(one, files)


def at_once(transfer, items):
    async def run():
        async with aiohttp.ClientSession(headers=HEADERS, timeout=aiohttp.ClientTimeout(600)) as http:
            return await asyncio.gather(*(transfer(http, item) for item in items))

    return asyncio.run(run())
