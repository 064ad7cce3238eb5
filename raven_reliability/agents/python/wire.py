"""What the worker and an agent's process say to each other: one JSON list on each line.

    The process                                    The worker
    ["born", pid]
    ["loaded", problem or null]
                                                   ["call", lease, the fields of its Run]
    ["verb", lease, number, name, fields]          ["answer", number, name, fields] or ["refusal", number, code]
    ["file", lease, number, a step of a transfer]  ["result", number, value] or ["refusal", number, code]
    ["entered", lease]                             ["stop", lease]
    ["ended", lease, name, fields]

A name is that of a class in `turns.runners`. A call says `Start` (or `Renew`, with steps), then "entered", then looks
at the gate: a socket that the worker closes to let no more calls in. The worker closes it first and reads afterwards,
so a call whose "entered" it has not read by then never reaches the function, even if it is frozen and wakes later.
"""

import json
from typing import Any

MAX_LINE_BYTES = 16 * 1024 * 1024  # above any answer that can be stored: JSON makes a byte of text six at most


def encode(*message: Any) -> bytes:
    return f"{json.dumps(message)}\n".encode()
