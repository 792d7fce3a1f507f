"""Writes the sample configuration, and the table of options in docs/configuration.md.

Run it as `.venv/bin/python -W ignore tools/genconfig.py`.
"""

import io
import re
from pathlib import Path

from oslo_config import cfg, generator

from ovn_lb_provider.config import OPTIONS

REPOSITORY = Path(__file__).resolve().parent.parent
REFERENCE = REPOSITORY / "docs/configuration.md"

_TABLE = re.compile(r"(<!-- begin generated[^\n]*-->\n).*(<!-- end generated -->)", re.DOTALL)


def generated() -> dict[Path, str]:
    """What each file should hold."""
    conf = cfg.ConfigOpts()
    generator.register_cli_opts(conf)
    conf([f"--config-file={REPOSITORY}/etc/oslo-config-generator/ovn-lb-provider.conf"])
    sample = io.StringIO()
    generator.generate(conf, sample)

    page, found = _TABLE.subn(lambda at: f"{at[1]}\n{_table()}\n{at[2]}", REFERENCE.read_text())
    if not found:
        raise SystemExit(f"{REFERENCE} has lost the comments that mark its table.")
    return {REPOSITORY / conf.output_file: sample.getvalue(), REFERENCE: page}


def _table() -> str:
    rows = [
        (f"`{option.name}`", _values(option), _default(option), option.help.replace("|", r"\|"))
        for option in OPTIONS
    ]
    header = [("Option", "Values", "Default", "Meaning"), ("---",) * 4]
    return "".join(f"| {' | '.join(row)} |\n" for row in header + rows)


def _values(option: cfg.Opt) -> str:
    kind = option.type.type_name.removesuffix(" value")
    low, high = (getattr(option.type, bound, None) for bound in ("min", "max"))
    if high is not None:
        return f"{kind}, at most {high}" if low is None else f"{kind}, {low} to {high}"
    return kind if low is None else f"{kind}, at least {low}"


def _default(option: cfg.Opt) -> str:
    match option.default:
        case None | "" | []:
            return "none"
        case bool(value):
            return f"`{str(value).lower()}`"
        case list(values):
            return f"`{','.join(values)}`"
    return f"`{option.default}`"


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
