"""Reads the file of `ovn-lb-kube` or `ovn-lb-node` with oslo.config. Refuses unknown options."""

import codecs
import difflib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from oslo_config import cfg, iniparser

from ovn_lb_provider.errors import BadConfiguration

Sections = Mapping[str, Sequence[cfg.Opt]]


def load(path: Path, sections: Sections) -> cfg.ConfigOpts:
    """Read the file, and convert every value now, so that a bad one stops the start."""
    conf = cfg.ConfigOpts()
    conf.register_opt(cfg.StrOpt("backslash", default="\\"))
    for section, options in sections.items():
        conf.register_opts(options, None if section == "DEFAULT" else section)
    conf([], default_config_files=[], default_config_dirs=[], use_env=False)
    try:
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        _Parser(conf, sections).parse(_oslo_lines(data.decode("utf-16" if wide else "utf-8-sig")))
    except (OSError, UnicodeError, iniparser.ParseError) as error:
        raise BadConfiguration(f"cannot read {path}: {error}") from None
    except ValueError as error:
        raise BadConfiguration(f"{path}: {error}") from None
    return conf


class _Parser(iniparser.BaseParser):
    """Sets each option that the file gives. An empty value leaves the default."""

    def __init__(self, conf: cfg.ConfigOpts, sections: Sections) -> None:
        self._conf, self._sections, self._section = conf, sections, ""
        self._seen: set[tuple[str, str]] = set()

    def new_section(self, section: str) -> None:
        if section not in self._sections:
            raise ValueError(f"there is no section [{section}]{_hint(section, self._sections)}")
        self._section = section

    def assignment(self, key: str, value: list[str]) -> None:
        section, name, text = self._section, key.lower(), value[0]
        if not section:
            raise ValueError(f"there are no section headers above {name!r}")
        options = {option.dest: option for option in self._sections[section]}
        if name not in options:
            raise ValueError(f"[{section}] has no option {name!r}{_hint(name, options)}")
        if (section, name) in self._seen:
            raise ValueError(f"option {name!r} in section {section!r} already exists")
        self._seen.add((section, name))
        try:
            if "\n" in text and not isinstance(options[name], cfg.ListOpt):
                raise ValueError("an indented line continues the value above it")
            if text:
                # In this file `$` and `\$` are plain text. oslo.config would substitute both.
                escaped = text.replace("$", "$$").replace("\\", "${backslash}")
                self._conf.set_override(name, escaped, None if section == "DEFAULT" else section)
        except ValueError as error:
            raise ValueError(f"[{section}] {name} = {text!r}: {error}") from None


def _oslo_lines(text: str) -> list[str]:
    """Remove what oslo's parser does not accept: inline comments, and indentation.

    A line that is indented further than the option above it continues that option's value.
    """
    lines = [re.sub(r"(^|\s)[#;].*", "", line).rstrip() for line in text.splitlines()]
    option, option_indent = 0, math.inf
    for number, line in enumerate(lines):
        indent = len(line) - len(line.lstrip())
        if indent > option_indent:
            lines[option], lines[number] = f"{lines[option]}\n{line.lstrip()}", ""
        elif header := re.match(r"\s*(\[.+\])", line):
            lines[number], option_indent = header[1], math.inf
        elif line:
            lines[number], option, option_indent = line.lstrip(), number, indent
    return lines


def _hint(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f"; did you mean {close[0]}?" if close else f"; there are: {', '.join(known)}"
