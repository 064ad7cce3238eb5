"""What a run keeps of its agent's settings, so that any process judges it as the one that claimed it would."""

from typing import TypedDict

from turns.runners.base import Runner


class Policy(TypedDict):
    kind: str
    pulled: bool
    reattaches: bool
    cancels: bool
    declares_steps: bool
    waits: dict[str, float]


def policy_of(runner: Runner) -> Policy:
    waits = {
        "start": runner.start_within_seconds,
        "answer": runner.answer_within_seconds,
        "confirm": runner.confirm_within_seconds,
    }
    return Policy(
        kind=runner.kind,
        pulled=runner.pulled,
        reattaches=runner.reattaches,
        cancels=runner.cancels,
        declares_steps=runner.declares_steps,
        waits=waits,
    )
