"""The one runner, with cases that check nothing."""

import argparse
import itertools
import json
import os
import resource
import socket
import subprocess
import sys
import time
import types
from functools import partial

import pytest

from layer_tests.campaign import items, session
from layer_tests.campaign.definition import Campaign
from layer_tests.campaign.progress import Audience
from layer_tests.cli import campaigns
from layer_tests.results import known_failures
from tests.campaign import toy

EARLIER = '{"op": "sin", "status": "pass"}'


@pytest.fixture
def results(tmp_path):
    return tmp_path / "ночь 1.jsonl"


@pytest.fixture
def run(results):
    def run(cases, *flags, audience=None, **more):
        campaigns.add_flags(parser := argparse.ArgumentParser())
        return campaigns.run(Campaign(cases, **more), parser.parse_args([f"--results={results}", *flags]), audience)

    return run


@pytest.fixture
def written(results):
    return lambda name="case": [json.loads(line)[name] for line in results.read_bytes().splitlines()]


def listed(**named):
    return partial(toy.listed, **named)


def test_each_result_is_recorded_with_the_outcome_of_its_case(run, written, capsys):
    assert run(listed(**{"a": "pass skipped", "b/é::x [1].py": "pass crash", "c": "skipped"})) == 1
    assert written() == written("op") == ["a", "a", "b/é::x [1].py", "b/é::x [1].py", "c"]
    assert written("outcome") == ["passed", "passed", "failed", "failed", "skipped"]
    assert written("remaining") == [1, 0, 1, 0, 0]
    assert ["all", "5", "3"] in [line.split() for line in capsys.readouterr().out.splitlines()]


def test_resuming_runs_only_what_is_unfinished_and_remembers_failures(run, results, written, capsys):
    assert run(listed(a="crash", b="pass pass")) == 1
    results.write_bytes(results.read_bytes()[:-9])
    assert run(listed(a="raise", b="pass pass", c="pass"), "--resume") == 1
    said = capsys.readouterr()
    assert written() == ["a", "b", "b", "b", "c"]
    assert ("cut off" in said.err, "no result" in said.err) == (True, False)
    assert said.out.splitlines()[-2].split() == ["all", "4", "3"]


@pytest.mark.parametrize(
    "cases", [partial(toy.numbers, 26), listed(**dict.fromkeys("abcdefghijklmnopqrstuvwxyz", "pass"))]
)
def test_shards_make_up_the_whole(cases, run, written):
    parts = [written() for part in (1, 2, 3) if run(cases, f"--shard={part}/3") == 0]
    assert all(parts)
    assert sorted(itertools.chain(*parts)) == sorted(case.name for case in cases())


def test_an_empty_shard_is_no_error(run, results):
    assert run(partial(toy.numbers, 2), "--shard=3/3") == 0
    assert results.read_bytes() == b""


@pytest.mark.parametrize(("count", "flags"), [(7, []), (8, []), (5, ["-n1"])])
def test_an_endless_campaign_goes_on_from_session_to_session(count, flags, run, written, monkeypatch):
    monkeypatch.setattr(session, "_BATCH_OF_A_PROCESS", 3)
    run(partial(toy.numbers, 1))
    assert run(partial(toy.numbers, count), "--resume", *flags, endless=True) == 0
    assert written() == list(map(str, range(count)))


def test_no_case_is_begun_once_the_time_is_up(run, written, monkeypatch):
    """Each case that is written takes a second of this clock."""
    audience = Audience()
    monkeypatch.setattr(session, "_BATCH_OF_A_PROCESS", 4)
    for module in (items, session):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: 1 + len(audience.records)))
    assert run(toy.numbers, audience=audience, endless=True, seconds=5.5) == 0
    assert written() == ["0", "1", "2", "3", "4", "5"]


def test_processes_share_an_endless_campaign_until_the_time_is_up(run, written, monkeypatch, capsys):
    monkeypatch.setattr(session, "_BATCH_OF_A_PROCESS", 3000)
    assert run(toy.numbers, "-n2", endless=True, seconds=0.2) == 0
    assert len(set(written("pid")) - {os.getpid()}) == 2
    assert len(set(written())) == len(written())
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("what", "flags", "said"), [("raise", [], "KeyError"), ("", [], "no result"), ("die", ["-n1"], "crashed")]
)
def test_a_case_without_a_result_is_no_answer_and_is_tried_again(what, flags, said, run, written, capsys):
    assert run(listed(a="pass", b=what, c="pass"), *flags) == 2
    assert said in capsys.readouterr().err.partition("no result for b: ")[2]
    assert written() == ["a", "c"]
    assert run(listed(a="pass", b="pass", c="pass"), "--resume") == 0
    assert written() == ["a", "c", "b"]


@pytest.mark.parametrize("flags", [[], ["-n1"]], ids=["alone", "xdist"])
@pytest.mark.parametrize(
    ("cases", "said"), [(toy.refusing, "there is no such folder"), (listed(a="no worker"), "the worker did not start")]
)
def test_a_run_that_is_refused_keeps_the_earlier_results(cases, said, flags, run, results):
    results.write_text(EARLIER)
    with pytest.raises(ValueError, match=f"^{said}$"):
        run(cases, *flags)
    assert results.read_text() == EARLIER


def test_ctrl_c_keeps_what_was_finished_and_sums_it_up(run, written, capsys):
    with pytest.raises(KeyboardInterrupt):
        run(listed(a="crash", b="interrupt", c="pass"))
    assert written() == ["a"]
    assert "crash" in capsys.readouterr().out


def test_what_the_audience_cannot_write_stops_the_run(run, written):
    class Full(Audience):
        def add(self, record):
            raise OSError("cannot write the script")

    with pytest.raises(OSError, match="cannot write the script"):
        run(toy.numbers, audience=Full(), endless=True)
    assert written() == ["0"]


def command(results, **named):
    return [sys.executable, "-B", "-c", f"from tests.campaign import toy; toy.main(**{named})", f"--results={results}"]


def test_a_killed_run_is_resumed(run, results, written):
    with subprocess.Popen(command(results, a="pass", b="wait")) as process:
        while process.poll() is None and not (results.exists() and results.stat().st_size):
            time.sleep(0.01)
        process.kill()
    assert run(listed(a="raise", b="pass"), "--resume") == 0
    assert written() == ["a", "b"]


def test_a_full_disk_stops_the_run_and_keeps_what_was_finished(run, results, written):
    named = dict.fromkeys("abcdefghijklmnop", "pass")
    done = subprocess.run(
        [*command(results, **named), "-n1"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)),
        capture_output=True,
        text=True,
    )
    assert f"OSError: cannot write {results}" in done.stderr
    kept = results.read_bytes().rpartition(b"\n")[0]
    assert run(listed(**named), "--resume") == 0
    assert kept and results.read_bytes().startswith(kept)
    assert written() == list(named)


def test_the_controlling_process_imports_no_torch(results):
    done = subprocess.run([*command(results, a="pass"), "-n1"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "torch: False")


def test_known_failures(run, written, tmp_path, capsys):
    entry = '[[failure]]\ncases = ["any crash", "b"]\nstatus = "crash"\nopenvino = "2026.1"\nreason = "It is so."'
    (tmp_path / "known.toml").write_text(entry)
    known = known_failures.load(tmp_path / "known.toml")
    assert run(listed(a="crash pass"), known=known) == 0
    assert (written("known"), written("outcome")) == (["It is so.", None], ["xfailed"] * 2)
    assert run(listed(b="hang"), known=known) == 1
    assert run(listed(b="pass"), known=known) == 1
    assert "stale" in capsys.readouterr().err


def test_the_campaigns_variables_yield_to_the_users_and_do_not_stay(run, written, monkeypatch):
    run(partial(toy.variable, "TOY"), environment={"TOY": "ours"})
    assert (written("value"), "TOY" in os.environ) == (["ours"], False)
    monkeypatch.setenv("TOY", "theirs")
    run(partial(toy.variable, "TOY"), environment={"TOY": "ours"})
    assert written("value") == ["theirs"]


def test_other_machines_get_the_cases_and_what_is_finished(run, written, tmp_path):
    """Each is a socket server of this test."""
    serve = (
        "import execnet, execnet.script.socketserver as s, socket, sys\n"
        "s.execmodel = execnet.gateway_base.get_execmodel('thread')\n"
        "s.startserver(socket.socket(fileno=int(sys.argv[1])))"
    )
    run(partial(toy.numbers, 2))
    servers, specs = [], []
    try:
        for _ in range(2):
            with socket.create_server(("127.0.0.1", 0)) as listener:
                command = [sys.executable, "-c", serve, str(listener.fileno())]
                servers.append(subprocess.Popen(command, pass_fds=[listener.fileno()], cwd=tmp_path))
                specs.append(f"--tx=socket=127.0.0.1:{listener.getsockname()[1]}")
        assert run(partial(toy.numbers, 11), "--resume", *specs, endless=True) == 0
    finally:
        for server in servers:
            server.kill()
            server.wait()
    assert sorted(map(int, written())) == list(range(11))
    assert set(written("pid")[2:]) == {server.pid for server in servers}
