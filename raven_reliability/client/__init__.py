"""For adapters and workers in other processes. It never imports Django."""

from raven_reliability.client.adapter import Outcome, Outgoing, deliver
from raven_reliability.client.connection import Attachment, Client, Refused, TurnStatus

__all__ = ["Attachment", "Client", "Outcome", "Outgoing", "Refused", "TurnStatus", "deliver"]
