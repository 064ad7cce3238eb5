"""For adapters and workers in other processes. It never imports Django."""

from raven_reliability.client.adapter import Outcome, Outgoing, deliver
from raven_reliability.client.connection import Attachment, Client, Refused, TurnStatus
from raven_reliability.client.job import Failure, Job, LeaseLost, Question, Reply
from raven_reliability.client.worker import work

__all__ = [
    "Attachment",
    "Client",
    "Failure",
    "Job",
    "LeaseLost",
    "Outcome",
    "Outgoing",
    "Question",
    "Refused",
    "Reply",
    "TurnStatus",
    "deliver",
    "work",
]
