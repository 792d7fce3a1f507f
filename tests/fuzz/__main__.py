"""Fuzzes one parser with atheris. What it has learnt and found stays under .cache/fuzz."""

import argparse
import logging
import re
import sys
from random import Random

import atheris

from sandbox.programs import CACHE

with atheris.instrument_imports(include=["ovn_lb_provider"]):
    from tests.fuzz.targets import TARGETS

_VALUE = re.compile(rb'"(?:[^"\\\n]|\\.)*"|[-\w.]+|\[[^][\n]*\]|\{[^{}\n]*\}|(?<==).*')
_ODD_VALUES = [
    *b'null true 0 -1 1.5 1e999 NaN "" [] {} [[]] [null] "\\ud800" "\\u0000" "\\n" "::%x"'.split(),
    "²".encode(),
    b"9" * 5000,
    b"[" * 2000 + b"]" * 2000,
]


def mutate(data, most, seed):
    """Half of the time, swap one value. JSON is parsed in C, where coverage gives no guidance."""
    random = Random(seed)
    if random.random() < 0.5 or not (values := [*_VALUE.finditer(data)]):
        return atheris.Mutate(data, most)
    old, new = random.choice(values), random.choice([*_ODD_VALUES, random.choice(values)[0]])
    return (data[: old.start()] + new + data[old.end() :])[:most]


def main():
    parser = argparse.ArgumentParser("tools/fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=300)
    arguments = parser.parse_args()
    target, seeds = TARGETS[arguments.target]
    (corpus := CACHE / "fuzz" / arguments.target).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    logging.disable()
    limits = f"-max_total_time={arguments.seconds}", "-timeout=10", "-max_len=8000"
    command = [sys.argv[0], str(corpus), f"-artifact_prefix={corpus}-", *limits]
    atheris.Setup(command, target, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
