"""Feeds mutated checkpoints and ``--set`` values to the command line.

Each case must work, or be refused with an InputError. A case depends only on its number, so
``python -m tests.fuzz TARGET --first NUMBER --seconds 0`` repeats one.
"""

import json
import logging
import resource
import shutil
import signal
import struct
import sys
import traceback
import zlib
from argparse import ArgumentParser
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from itertools import count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from time import monotonic
from typing import get_args

import numpy as np

from rainbowx.cli import build_parser
from rainbowx.cli.options import overrides
from rainbowx.config.fields import Custom, kind_of
from rainbowx.config.loading import resolve, validate
from rainbowx.config.schema import all_fields, sections_in
from rainbowx.config.text import format_yaml, parse_yaml
from rainbowx.envs.pool import _checksum, probe
from rainbowx.errors import InputError, RunError
from rainbowx.store.checkpoint import REPLAY_FILE, STATE_FILE, saved_checkpoints
from rainbowx.store.files import read_arrays, write_arrays
from rainbowx.train.sizes import check_sizes

CPU_SECONDS_PER_CASE, GROWTH_BYTES_PER_CASE = 20, 1 << 30
PARSER = build_parser()
NUMBERS = [0, 1, -1, 2, 3, 255, 65_536, 2**31, 2**63 - 1, -(2**63), 0.5, 1e-300, 1e38, 1e300]
NUMBERS += [float("nan"), float("inf")]
JSON_VALUES = [*NUMBERS, 10**400, None, True, "", "text", [], [0], [0, 9], [[]], {}, {"step": 1}]
YAML_VALUES = [
    *map(str, [*NUMBERS, 10**400]),
    *["", "null", "none", "true", "no", ".nan", "-.inf", "1e6", "100k", "1e99", "0x1f", "1_0"],
    *["[]", "{}", "[[]]", "[1, 2]", "[[8, 3, 1]]", "{1: 2}", "{[1]: 2}", "{null: 1}", "{kind: 1}"],
    *["!!binary aGk=", "!!set {a}", "!!omap [a: 1]", "!!pairs [a: 1]", "!tuple [1]", "!!float ''"],
    *["&a [*a]", "{<<: {a: 1}}", "2001-01-01", '"\\ud800"', '"\\0"', '"\\U7fffffff"', "\udcff"],
    *["pong", "ALE/Pong-v5", "CartPole-v1", "absent:Name", "<hidden>", "²", "%YAML 1.1\n---\n1"],
]
YAML_MARKS = [*"[]{}:,.&*!|>%#?-'\"\\=\n\t 9e", ": ", "- ", "!!", "---", "a://b:", "é"]


def command(*words):
    args = PARSER.parse_args(map(str, words))
    args.began = monotonic()
    return args


class Settings:
    """Assignments to real keys and to mangled ones, up to the point where a run would start."""

    def __init__(self, folder):
        self.words, self.kinds = {}, {}
        for key, field in all_fields():
            kinds = [kind_of(s) for s in sections_in(field.annotation) if "kind" in s.model_fields]
            choices = [choice for choice in get_args(field.annotation) if isinstance(choice, str)]
            self.words.setdefault(key, []).extend(kinds + choices)
            for section in sections_in(field.annotation):
                if "kind" in section.model_fields and section is not Custom:
                    self.kinds |= {
                        f"{key}.{name}": kind_of(section) for name in section.model_fields
                    }
        self.keys = [*self.words, "env.kwargs.a", "env.eval_kwargs.a", "extends", "overlay"]

    def __call__(self, random):
        task = random.choice([["--game", "pong"], ["--env", "CartPole-v1"], []])
        presets = random.choice([[], ["--preset", "der"], ["--preset", "dqn", "smoke"]])
        self.case = [*task, *presets]
        for key in random.choices(self.keys, k=random.choice([1, 1, 3])):
            if key in self.kinds and random.random() < 0.7:  # Other kinds do not have this key.
                self.case.append(f"--set={key.rpartition('.')[0]}.kind={self.kinds[key]}")
            self.case.append(f"--set={self.assignment(random, key)}")
        args = command("train", *self.case)
        config, _ = resolve(args.preset, overrides(args))
        assert validate(parse_yaml(format_yaml(config.as_given()).encode(), "It")) == config
        if config.env.name == "CartPole-v1":
            check_sizes(config, probe(config.env.settings()), on_cpu=True)

    def assignment(self, random, key):
        text = f"{key}={self.value(random, key)}"
        while random.random() < 0.2:
            at = random.randrange(len(text) + 1)
            inserted = random.choice(YAML_MARKS) * random.choice([0, 1, 1, 1, 2, 40, 5000])
            text = text[:at] + inserted + text[at + random.randrange(3) :]
        return text

    def value(self, random, key):
        inner = [name for name in self.keys if name.rpartition(".")[0] == key] or [f"{key}.a"]
        draw = random.random()
        if draw < 0.1:
            return f"[{self.value(random, key)}]"
        if draw < 0.3:
            names = random.choices(inner, k=random.randint(1, 2))
            pairs = [f"{name.rpartition('.')[2]}: {self.value(random, name)}" for name in names]
            return "{" + ", ".join(pairs) + "}"
        plausible = self.words.get(key) or ["0", "1", "2", "4", "0.5", "65536", "true", "null"]
        return random.choice(plausible if draw < 0.65 else YAML_VALUES)


class Checkpoints:
    """Resumes of a tiny run. Most mutations repair the checksums, to reach the code behind them."""

    def __init__(self, folder):
        self.original, self.run = folder / "original", folder / "run"
        settings = "threads=1 device=cpu network.hidden=8 network.encoder.layers=[8] steps=40"
        settings += " learning.warmup_steps=16 learning.lag=1 replay.capacity=32 log.period=16"
        settings += " evaluation.period=16 evaluation.episodes=1 evaluation.max_steps=2"
        task = ["--env", "CartPole-v1", "--preset", "smoke", "--set", *settings.split()]
        args = command("train", *task, "--out", self.original)
        args.run(args)

    def __call__(self, random):
        shutil.rmtree(self.run, ignore_errors=True)
        shutil.copytree(self.original, self.run)
        mutations = [self.mutate_details, self.mutate_array, self.mutate_replay, self.mutate_file]
        self.case = "unchanged"
        newest = saved_checkpoints(self.run / "checkpoint")[0]
        self.case = random.choices(mutations, [3, 3, 2, 1])[0](random, newest)
        args = command("train", "--resume", self.run, "--steps", 60)
        args.run(args)

    def mutate_details(self, random, checkpoint):
        arrays, details = read_arrays(checkpoint / STATE_FILE, "checkpoint")
        change = mutate_json(random, details)
        write_arrays(checkpoint / STATE_FILE, "checkpoint", arrays, details)
        return change

    def mutate_array(self, random, checkpoint):
        arrays, details = read_arrays(checkpoint / STATE_FILE, "checkpoint")
        # Weights are many and alike, so each group of names gets the same chance.
        group = random.choice(sorted({name.partition(".")[0] for name in arrays}))
        name = random.choice(sorted(name for name in arrays if name.partition(".")[0] == group))
        array = arrays.pop(name)
        with np.errstate(all="ignore"):
            changed, number = array.copy(), np.array(random.choice(NUMBERS)).astype(array.dtype)
            changed.flat[random.randrange(array.size or 1) :] = number
            dtype = random.choice(["?", "u1", "i4", "i8", "u8", "f2", "f4", "f8"])
            shapes = [array[None], array.ravel()[1:], array.ravel()[:0], np.tile(array, 2), number]
            new = random.choice([*[changed] * 6, array.astype(dtype), *shapes, None])
        if new is not None:
            arrays[name] = np.asarray(new)
        if name != "envs/format":
            repair_environments_checksum(arrays)
        write_arrays(checkpoint / STATE_FILE, "checkpoint", arrays, details)
        return f"{name} = {new!r}"

    def mutate_replay(self, random, checkpoint):
        """The file is one block: 20 bytes of headers, 80 of settings, the label and the rest."""
        content = (checkpoint / REPLAY_FILE).read_bytes()
        payload = bytearray(content[20:])
        if random.random() < 0.2:
            end = 88 + struct.unpack_from("q", payload, 80)[0]
            change = mutate_json(random, label := json.loads(payload[88:end]))
            text = json.dumps(label).encode()
            payload[80:end] = struct.pack("q", len(text)) + text
        else:
            change = mutate_bytes(random, payload)
        block = struct.pack("II", len(payload), zlib.crc32(payload))
        (checkpoint / REPLAY_FILE).write_bytes(content[:12] + block + payload)
        return f"replay: {change}"

    def mutate_file(self, random, checkpoint):
        path = checkpoint / random.choice([STATE_FILE, REPLAY_FILE])
        change = mutate_bytes(random, content := bytearray(path.read_bytes()))
        path.write_bytes(content[: random.choice([None, None, random.randrange(len(content))])])
        return f"{path.name}: {change}"


def repair_environments_checksum(arrays):
    """The environments' state has a checksum of its own."""
    envs = {key[5:]: value for key, value in arrays.items() if key.startswith("envs/")}
    checksum = envs.pop("format")
    checksum[1] = _checksum(envs)


def mutate_json(random, parent):
    """Replace, add or delete one value at any depth."""
    key = random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
    if parent[key] and isinstance(parent[key], dict | list) and random.random() < 0.8:
        return f"{key}.{mutate_json(random, parent[key])}"
    if (draw := random.random()) < 0.15:
        del parent[key]
        return f"{key} deleted"
    key = "new" if draw < 0.2 and isinstance(parent, dict) else key
    parent[key] = random.choice(JSON_VALUES)
    return f"{key} = {parent[key]}"


def mutate_bytes(random, content):
    at = random.choice([8 * random.randrange(10), *random.choices(range(len(content)), k=3)])
    number = random.choice(NUMBERS)
    packed = struct.pack("q" if isinstance(number, int) else "d", number)
    new = random.choice([packed, packed[4:], random.randbytes(1)])
    content[at : at + len(new)] = new
    return f"{new.hex()} at {at}"


TARGETS = {"settings": Settings, "checkpoints": Checkpoints}


def attempt(target, number):
    """The outcome of one case. Any other exception is a finding."""
    try:
        target(Random(number))
    except InputError:
        return "refused"
    except RunError as error:
        # Huge weights or rewards are valid contents, and learning from them diverges.
        if "not finite" not in str(error):
            raise
        return "diverged"
    return "worked"


class Hang(BaseException):
    """No handler in the package catches it."""


def raise_hang(*_):
    raise Hang


def origin_of(error):
    """Where the first of a chain of errors was raised."""
    if error.__cause__ and error.__cause__.__traceback__:
        return origin_of(error.__cause__)
    return traceback.extract_tb(error.__traceback__)[-1]


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    args = parser.parse_args()
    logging.disable()
    signal.signal(signal.SIGPROF, raise_hang)
    outcomes, places = Counter(), set()
    with TemporaryDirectory() as folder:
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            target = TARGETS[args.target](Path(folder))
        deadline = monotonic() + args.seconds
        for number in count(args.first):
            peak = peak_bytes()
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CASE)
            try:
                with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
                    outcome = attempt(target, number)
                assert peak_bytes() - peak < GROWTH_BYTES_PER_CASE, "the memory ran away"
            except (Exception, Hang) as error:
                outcome, frame = "failed", origin_of(error)
                if (place := (type(error), frame.filename, frame.lineno)) not in places:
                    places.add(place)
                    print(f"\nCase {number}: {target.case!a:.300}")
                    print(f"{traceback.format_exc(limit=-4):.2000}", flush=True)
            signal.setitimer(signal.ITIMER_PROF, 0)
            outcomes[outcome] += 1
            if monotonic() > deadline:
                break
    print(f"{outcomes.total():,} cases: {dict(outcomes)}; {peak_bytes() >> 20:,} MiB at most")
    return bool(outcomes["failed"])


if __name__ == "__main__":
    sys.exit(main())
