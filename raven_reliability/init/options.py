"""A flag for each question. Those for a kind's keys are made from its fields."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections import defaultdict
from collections.abc import Mapping

from outbox.base.section import Section
from raven_reliability.config.schema import AGENT_KINDS, CHANNEL_KINDS, NAME
from raven_reliability.init import fields

NO_CHANNEL = "none"
KINDS: dict[str, Mapping[str, type[Section]]] = {"agents": AGENT_KINDS, "channels": CHANNEL_KINDS}


def parse(argv: list[str]) -> Namespace:
    parser = ArgumentParser(
        prog="raven-reliability init",
        usage="%(prog)s [OPTION…]",
        description="Ask for an agent and a channel, try each, and add them to config.toml. What a flag gives is not "
        "asked for. A SECRET may be @FILE, or @- for a line of standard input.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--no-input", action="store_true", help="ask nothing, as without a terminal")
    add("--no-check", action="store_true", help="do not try the agent's server or the platform")
    add("--try", dest="tries", action=BooleanOptionalAction, help="send the agent one test prompt")
    add("--wait", type=float, default=600, metavar="SECONDS", help="for the owner to send the code (600)")
    for group, kinds in KINDS.items():
        one = group.removesuffix("s")
        add = parser.add_argument_group(f"the {one}").add_argument
        names = [*kinds, *([NO_CHANNEL] if group == "channels" else [])]
        add(f"--{one}", choices=names, type=str.lower, metavar="KIND", help=", ".join(names))
        alone = ". Without --agent, one that is there already" if group == "agents" else ""
        add(f"--{one}-name", type=_name, metavar="NAME", help=f"its name in config.toml{alone}")
        users = defaultdict(list)
        for name, kind in kinds.items():
            for key in fields.with_a_flag(kind):
                users[key].append(name)
        for key, names in users.items():
            field = kinds[names[0]].model_fields[key]
            metavar = "SECRET" if fields.is_secret(field) else "true|false" if field.annotation is bool else "VALUE"
            add(fields.flag(group, key), dest=f"{group}.{key}", metavar=metavar, help=f"for {', '.join(names)}")
    return parser.parse_args(argv)


def keys_given(options: Namespace, group: str) -> dict[str, str]:
    given = {name: value for name, value in vars(options).items() if value is not None}
    return {name.partition(".")[2]: value for name, value in given.items() if name.startswith(f"{group}.")}


def _name(written: str) -> str:
    if not NAME.fullmatch(written):
        raise ArgumentTypeError("a name is an ASCII letter or digit, then up to 63 of those, dots, dashes or _")
    return written
