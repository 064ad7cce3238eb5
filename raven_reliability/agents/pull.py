"""An agent whose workers claim turns through the API, and so outlive a restart of the service."""

from typing import ClassVar

from turns.runners.base import Runner


class PullAgent(Runner):
    """Any ACP agent or command, which `work` holds, or a worker of your own."""

    pulled: ClassVar[bool] = True
    says_start: ClassVar[bool] = True
    reattaches: ClassVar[bool] = True
