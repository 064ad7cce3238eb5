"""Turn a worker's loop in this process, while the test plays the agent."""

from outbox.models import DeliveryRecord, Message
from tests.harness.steps import claim, complete
from tests.harness.waiting import until

PAST = "2000-01-01T00:00:00Z"


class InProcess:
    """For a platform's stand-in that has the worker's `loop`."""

    def run_until(self, condition):
        return until(lambda: (self.loop.step(0.01), condition())[1])

    def claim(self):
        return self.run_until(lambda: claim(limit=1))[0]

    def answer(self, text):
        """Returns the run that it answered."""
        complete(run := self.claim(), text)
        return run

    def hurry(self):
        """Skip each wait, but for that of a placeholder which is not showing."""
        waiting = Message.objects.filter(state="pending", due_at__isnull=False)
        waiting.exclude(type="progress", sent_at=None).update(due_at=PAST)

    def hurry_until(self, condition):
        return self.run_until(lambda: (self.hurry(), condition())[1])

    def settle(self):
        """Returns the deliveries' states."""
        self.hurry_until(lambda: not DeliveryRecord.objects.filter(settled_at=None).exists())
        return [delivery.state for delivery in DeliveryRecord.objects.all()]
