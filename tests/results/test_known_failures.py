import pytest

from layer_tests import Result, Stage, Status
from layer_tests.results.known_failures import Standing, load, standing

# Format 1, as users have stored it. Every later release must read this text.
STORED = """format = 1

[[failure]]
cases = ["test_a.py::test_nan[*-float32]", "test_other"]
devices = ["CPU"]
modes = ["trace", "export"]
precisions = ["FP32"]
status = "wrong_value"
openvino = ["2026.1.0", "2026.5.1"]
reason = "NaN becomes 0. Überlauf."
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "известные failures.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path)

    return read


def kind(entries, name="test_other", status="wrong_value", version="2026.5.1", device="CPU", mode="trace"):
    versions = {"openvino": version} if version else {}
    backend = "cuda" if device == "CUDA" else "openvino"
    result = Result(Status(status), Stage.COMPARE, mode, device, "FP32", versions=versions, backend=backend)
    return standing(entries, [name], result)[0]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, Standing.KNOWN),
        ({"name": "test_a.py::test_nan[CPU-float32]"}, Standing.KNOWN),
        ({"name": "test_a.py::test_nan[CPU-float16]"}, Standing.UNLISTED),
        ({"name": "test_other_too"}, Standing.UNLISTED),
        ({"mode": "script"}, Standing.UNLISTED),
        ({"device": "GPU"}, Standing.UNLISTED),
        ({"status": "crash"}, Standing.CHANGED),
        ({"status": "pass"}, Standing.STALE),
        ({"status": "pass", "version": "2026.2"}, Standing.STALE),
        ({"status": "pass", "version": "2026.10.0"}, Standing.FIXED),
        ({"version": "2026.10.0"}, Standing.KNOWN),
        ({"status": "crash", "version": "2027.0"}, Standing.CHANGED),
        ({"version": "2025.4.1"}, Standing.UNLISTED),
    ],
)
def test_standing(change, expected, read):
    assert kind(read(STORED), **change) is expected


def test_an_entry_excuses_our_kernels_only_by_name(read):
    cuda = {"device": "CUDA", "version": None}
    unnamed = STORED.replace('devices = ["CPU"]\n', "")
    assert kind(read(unnamed), device="GPU") is Standing.KNOWN
    assert kind(read(unnamed), **cuda) is Standing.UNLISTED
    assert kind(read(STORED.replace("CPU", "CUDA")), **cuda) is Standing.KNOWN


def test_a_defect_with_two_faces_has_two_entries(read):
    entry = STORED.removeprefix("format = 1\n")
    entries = read(entry.replace("wrong_value", "crash") + entry.replace("wrong_value", "hang"))
    found = [kind(entries, status=status) for status in ("crash", "hang", "error", "pass")]
    assert found == [Standing.KNOWN, Standing.KNOWN, Standing.CHANGED, Standing.STALE]


def test_an_entry_ends_where_it_was_fixed(read):
    entries = read(STORED + 'fixed = "2026.6"')
    assert kind(entries, version="2026.5.9") is Standing.KNOWN
    assert kind(entries, version="2026.6.0") is Standing.UNLISTED


def test_an_entry_can_be_for_one_make_of_device(read):
    entries = read(STORED + 'hardware = "*nvidia*"')
    for title, expected in ("NVIDIA H200 (dGPU)", Standing.STALE), ("Intel(R) Arc(TM)", Standing.UNLISTED):
        result = Result(
            Status.PASS, Stage.COMPARE, "trace", "CPU", "FP32", versions={"openvino": "2026.1", "device": title}
        )
        assert standing(entries, ["test_other"], result)[0] is expected


@pytest.mark.parametrize(
    "text",
    [
        STORED.replace("\n", "\r\n"),
        STORED.replace("\n", "  \n\n"),
        "\ufeff" + STORED,
        STORED.replace("CPU", "cpu").replace("trace", "Trace").replace("wrong_value", "WRONG_VALUE"),
        STORED.replace("reason", "Reason").replace("[[failure]]", "[[Failure]]"),
        STORED.replace('["CPU"]', '"CPU"').replace("2026.5.1", "2026.5.1-23908-abc-releases/2026/5"),
        STORED.removeprefix("format = 1").rstrip(),
    ],
)
def test_a_file_as_people_save_it(text, read):
    assert read(text) == read(STORED)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (STORED.replace('reason = "NaN becomes 0. Überlauf."', ""), "entry 1: it has no 'reason'"),
        (STORED.replace("NaN becomes 0. Überlauf.", " "), "must say what is broken"),
        (STORED.replace("wrong_value", "wrong_valeu"), "Did you mean 'wrong_value'"),
        (STORED.replace("openvino = ", "# "), "it has no 'openvino'"),
        (STORED.replace("wrong_value", "pass"), "unknown status 'pass'"),
        (STORED.replace("modes", "mode"), "Did you mean 'modes'"),
        (STORED.replace('"trace"', '"traced"'), "Did you mean 'trace'"),
        (STORED.replace('"2026.1.0"', "2026.10"), "in quotes"),
        (STORED.replace("2026.1.0", ">=2026"), "no release of OpenVINO"),
        (STORED.replace('["CPU"]', "[]"), "'devices' must be"),
        (STORED.replace("[[failure]]", "[failure]"), r"begin with \[\[failure\]\]"),
        (STORED.replace("format = 1", "format = 2"), "upgrade"),
        (STORED.replace("format = 1", "format = 2\nnovelty = 1"), "upgrade"),
        (STORED.replace('= "wrong_value"', "= wrong_value"), "line 8"),
        (STORED.replace("status = ", "status =\xa0"), r"status =\\xa0"),
        (STORED.encode("utf-16"), "UTF-8"),
        (STORED.encode("latin-1"), "UTF-8"),
        ("a = " + "[" * 5000, "failures.toml"),
        ("#" * (17 << 20), "larger than 16 MiB"),
    ],
    ids=range(19),
)
def test_a_wrong_file_names_its_cause(text, words, read):
    with pytest.raises(ValueError, match=words):
        read(text)


def test_an_entry_for_a_kernel_needs_no_openvino(read):
    entries = read('[[failure]]\ncases = "*"\nmodes = "kernel"\nstatus = "crash"\nreason = "It reads past the end."')
    result = Result(Status.CRASH, Stage.INFER, "kernel", "CPU", "FP32")
    assert standing(entries, ["test_it"], result)[0] is Standing.KNOWN


@pytest.mark.parametrize("mode", ["compile", "ir", "custom_ops", "kernel"])
def test_an_entry_can_name_the_mode_of_any_result(mode, read):
    entries = read(STORED.replace('"export"', f'"{mode}"'))
    assert (kind(entries, mode=mode), kind(entries, mode="export")) == (Standing.KNOWN, Standing.UNLISTED)


@pytest.mark.parametrize(
    ("stage", "message", "expected"),
    [
        ("convert", "RuntimeError: no rule\n  for aten::addr [2]", Standing.KNOWN),
        ("infer", "No rule for aten::addr [2]", Standing.KNOWN),
        ("capture", "No rule for aten::addr [2]", Standing.CHANGED),
        ("convert", "No rule for aten::addr 2", Standing.CHANGED),
    ],
)
def test_an_entry_can_name_stages_and_a_part_of_the_message(stage, message, expected, read):
    entries = read(STORED + 'stage = ["Convert", "infer"]\nmessage = "No rule for aten::* [2]"')
    result = Result(Status.WRONG_VALUE, Stage(stage), "trace", "CPU", "FP32", message)
    assert standing(entries, ["test_other"], result)[0] is expected
