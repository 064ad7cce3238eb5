"""How long to wait before trying again. The client imports this too, so it imports nothing of ours."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    """Waits between `shortest` and `longest` seconds. Up to `jitter` of each is left out, to part those who wait."""

    shortest: float
    longest: float
    jitter: float = 0.3

    def after_tries(self, tries: int) -> float:
        """Doubles with each try. For tries that have a cost, such as a repeat in a chat."""
        return self._within_limits(self.shortest * 2.0 ** min(tries - 1, 40))

    def after_seconds(self, failing_for: float) -> float:
        """Grows with an outage, so that its end is noticed within a third of its length."""
        return self._within_limits(failing_for / 3)

    def _within_limits(self, seconds: float) -> float:
        return min(max(seconds, self.shortest), self.longest) * random.uniform(1 - self.jitter, 1)
