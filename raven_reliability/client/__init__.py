"""For adapters and workers in other processes. It never imports Django."""

from raven_reliability.client.adapter import Outcome, Outgoing, deliver
from raven_reliability.client.connection import Client, TurnStatus
from raven_reliability.client.endings import Failure, Question, Reply
from raven_reliability.client.files import File
from raven_reliability.client.job import Job
from raven_reliability.client.lease import LeaseLost
from raven_reliability.client.messages import Attachment, Message, Quote, Taken
from raven_reliability.client.stops import Stopped
from raven_reliability.client.wire import Refused
from raven_reliability.client.worker import work

__all__ = [
    "Attachment",
    "Client",
    "Failure",
    "File",
    "Job",
    "LeaseLost",
    "Message",
    "Outcome",
    "Outgoing",
    "Question",
    "Quote",
    "Refused",
    "Reply",
    "Stopped",
    "Taken",
    "TurnStatus",
    "deliver",
    "work",
]
