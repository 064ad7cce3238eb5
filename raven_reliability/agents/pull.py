"""An agent whose workers claim turns through the API, and so outlive a restart of the service."""

from typing import ClassVar

from turns.runners.base import Runner


class PullAgent(Runner):
    pulled: ClassVar[bool] = True
    says_start: ClassVar[bool] = True
    reattaches: ClassVar[bool] = True
