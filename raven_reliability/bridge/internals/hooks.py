"""Every name of Raven's that the bridge wraps or calls."""

import pkgutil
import sys
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from raven_reliability.errors import SetupError

WORKING_VERSION = "0.1.9"

_WEIXIN = "raven.channels.adapters.weixin.channel"
_TELEGRAM = "raven.channels.adapters.telegram.channel"
HOOKS = {
    "app": "raven.cli.commands:app",
    "gateway_spine": "raven.cli._gateway_spine",
    "build_gateway": "raven.cli._gateway_spine:build_gateway",
    "Runner.run": "raven.cli._gateway_spine:GatewayTurnRunner.run",
    "load_config": "raven.cli._helpers:load_runtime_config",
    "Intake": "raven.channels.intake:Intake",
    "Intake.set_submit": "raven.channels.intake:Intake.set_submit",
    "Outlet": "raven.channels.outlet:ChannelOutletAdapter",
    "Outlet.deliver": "raven.channels.outlet:ChannelOutletAdapter.deliver",
    "Broker": "raven.tui_rpc.question_broker:QuestionBroker",
    "Broker.await_question": "raven.tui_rpc.question_broker:QuestionBroker.await_question",
    "Broker.reply": "raven.tui_rpc.question_broker:QuestionBroker.reply",
    "AgentLoop._run_agent_loop": "raven.agent.loop:AgentLoop._run_agent_loop",
    "AgentLoop._save_turn": "raven.agent.loop:AgentLoop._save_turn",
    "chat_with_retry": "raven.providers.base:LLMProvider.chat_with_retry",
    "data_folder": "raven.config.paths:get_data_dir",
    "Cron": "raven.proactive_engine.schedulers.cron.service:CronService",
    "Cron._recompute_next_runs": "raven.proactive_engine.schedulers.cron.service:CronService._recompute_next_runs",
    "Research": "raven.agent.tools.deep_research:DeepResearchManager",
    "Research._run": "raven.agent.tools.deep_research:DeepResearchManager._run",
    "_run_subagent": "raven.agent.subagent:SubagentManager._run_subagent",
    "_announce_result": "raven.agent.subagent:SubagentManager._announce_result",
    "ToolRegistry.has": "raven.agent.tools.registry:ToolRegistry.has",
    "ToolRegistry.execute": "raven.agent.tools.registry:ToolRegistry.execute",
    "cancel_by_session": "raven.agent.subagent:SubagentManager.cancel_by_session",
    "Scheduler.submit": "raven.spine:Scheduler.submit",
    "OriginPools.for_origin": "raven.spine:OriginPools.for_origin",
    **{name: f"raven.spine:{name}" for name in ("ChatType", "Media", "Origin", "Source", "TurnRequest")},
    **{name: f"raven.spine.events:{name}" for name in ("MediaOut", "Text")},
}
ADAPTER_HOOKS = {
    "weixin": {
        f"weixin.{name}": f"{_WEIXIN}:WeixinChannel.{name}"
        for name in ("_poll_once", "_save_state", "_dir", "_session_remaining_s", "_stop_typing")
    },
    "telegram": {
        "telegram.to_html": f"{_TELEGRAM}:_markdown_to_html",
        "telegram.file_kind": f"{_TELEGRAM}:_outbound_kind",
        "telegram._on_command": f"{_TELEGRAM}:TelegramChannel._on_command",
        "telegram._stop_typing": f"{_TELEGRAM}:TelegramChannel._stop_typing",
        "Updater": "telegram.ext:Updater",
        "CommandHandler": "telegram.ext:CommandHandler",
    },
}
# Checked as each adapter is joined, and not before: Raven disables a channel whose SDK is missing, and so do we.
LIBRARY_HOOKS = {
    "httpx.Client": "httpx:AsyncClient",
    "aiohttp.Session": "aiohttp:ClientSession",
    "aiohttp.request": "aiohttp:ClientSession._request",
    "aiohttp.Timeout": "aiohttp:ClientTimeout",
    "requests.Session": "requests:Session",
    "wecom.Client": "wecom_aibot_sdk:WSClient",
    "wecom.reply": "wecom_aibot_sdk:WSClient.reply_stream",
}
_ALL = HOOKS | LIBRARY_HOOKS | {key: name for hooks in ADAPTER_HOOKS.values() for key, name in hooks.items()}


def hook(key: str) -> Any:
    try:
        return pkgutil.resolve_name(_ALL[key])
    except (ImportError, AttributeError):
        raise unsupported(_ALL[key]) from None


def check_hooks(adapters: Iterable[str]) -> None:
    for key in [*HOOKS, *(key for adapter in adapters for key in ADAPTER_HOOKS.get(adapter, ()))]:
        hook(key)


def require(instance: object, *attributes: str) -> None:
    """For what exists only once Raven has built its objects."""
    for attribute in attributes:
        if not hasattr(instance, attribute):
            raise unsupported(f"{type(instance).__name__}.{attribute}")


def check_version() -> None:
    """Before Raven is imported. Later ones keep many of these names and change what they do, which no hook shows."""
    try:
        version = metadata.version("raven")
    except metadata.PackageNotFoundError:
        raise SetupError(f"{sys.executable} has no Raven. Name Raven's interpreter with --python.") from None
    if version != WORKING_VERSION:
        raise SetupError(
            f"{sys.executable} has Raven {version}, and this gateway works only with {WORKING_VERSION}.\n"
            "For a later Raven, use the service's own channels, with\n"
            "  raven-reliability work --agent raven --acp -- raven acp\n"
            'as "A later Raven" in docs/raven.md describes.'
        )


def unsupported(missing: str) -> SetupError:
    found = f"Raven {metadata.version('raven')}, as installed here, lacks {missing}"
    return SetupError(f"{found}. The versions that work: {WORKING_VERSION}, with the extras of its enabled channels.")
