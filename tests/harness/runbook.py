"""Write the runbook's tables of codes from the causes in the code: `python -m tests.harness.runbook`."""

from pathlib import Path

from outbox.transport import Transport
from raven_reliability.config.schema import AGENT_KINDS, CHANNEL_KINDS
from turns.runners.base import Runner

PATH = Path(__file__).parents[2] / "docs/runbook.md"
MARK = "<!-- The rest is written by `python -m tests.harness.runbook`, from each `causes.py`. -->\n"


def tables():
    sections = []
    for word, base, kinds in (("channel", Transport, CHANNEL_KINDS), ("agent", Runner, AGENT_KINDS)):
        sections.append(_table(f"Any {word}", base.causes))
        for name, kind in kinds.items():
            if own := [cause for cause in kind.causes if not any(cause is other for other in base.causes)]:
                sections.append(_table(f"The {word} kind `{name}`", own))
    return "".join(sections)


def _table(title, causes):
    rows = [f"\n### {title}\n", "| Code | Meaning | Do |", "|---|---|---|"]
    for cause in causes:
        codes = "Any other" if cause.codes == "*" else ", ".join(f"`{code}`" for code in cause.codes.split())
        replace = "That replaces" if cause.replaces_secret else "[Replace](#replace-a-secret)"
        secret = f" {replace} `{cause.secret}`." if cause.secret else ""
        rows.append(f"| {codes} | {cause.meaning} | {(cause.remedy + secret).removesuffix('.')} |")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    PATH.write_text(PATH.read_text().partition(MARK)[0] + MARK + tables())
