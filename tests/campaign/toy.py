"""Cases that check nothing, for the tests of the runner. xdist's workers import this module."""

import argparse
import itertools
import os
import sys
import time
from functools import partial
from pathlib import Path

from layer_tests.campaign.definition import Campaign, CaseResult, NamedCase
from layer_tests.cli import campaigns
from layer_tests.results.result import Result, Stage, Status
from layer_tests.support.errors import WorkerUnavailable


def result(status, **fields):
    found = Result(Status(status), Stage.COMPARE, "trace", "CPU", "FP32", backend="openvino")
    return CaseResult(found, {"pid": os.getpid(), "where": Path("a"), **fields}, [f"any {status}"])


def act(what):
    if what == "die":
        os._exit(1)
    if what == "wait":
        time.sleep(600)
    if what == "raise":
        raise KeyError("lost")
    if what == "no worker":
        raise WorkerUnavailable("the worker did not start")
    if what == "interrupt":
        raise KeyboardInterrupt
    return [result(status) for status in what.split()]


def listed(**named):
    return [NamedCase(name, partial(act, what)) for name, what in named.items()]


def numbers(count=None):
    return (NamedCase(str(n), partial(act, "pass"), n) for n in itertools.islice(itertools.count(), count))


def refusing():
    raise ValueError("there is no such folder")


def variable(name):
    return [NamedCase(name, lambda: [result("pass", value=os.environ[name])])]


def main(**named):
    """A command of its own, for a test that kills it or limits it."""
    campaigns.add_flags(parser := argparse.ArgumentParser())
    code = campaigns.run(Campaign(partial(listed, **named)), parser.parse_args())
    print("torch:", "torch" in sys.modules)
    sys.exit(code)
