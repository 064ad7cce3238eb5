"""`work --acp`: an agent that speaks the Agent Client Protocol, as a pull worker."""

from raven_reliability.work.acp.agent import Launch
from raven_reliability.work.acp.jobs import serving
from raven_reliability.work.acp.session import Settings

__all__ = ["Launch", "Settings", "serving"]
