"""The report, in Chromium."""

import json
from pathlib import Path

import pytest

from layer_tests.cli import main

pytestmark = pytest.mark.browser
RECORDS = [json.loads(line) for line in Path(__file__).with_name("format-1.jsonl").read_bytes().splitlines()]
BY_STATUS = {record["status"]: record for record in RECORDS}


@pytest.fixture
def show(browser, tmp_path):
    page, requests, errors = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))

    def show(records):
        (tmp_path / "r.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
        assert main(["report", str(tmp_path / "r.jsonl"), "--html", str(tmp_path / "r.html")]) == 0
        page.goto((tmp_path / "r.html").as_uri())
        return page

    yield show
    page.close()
    assert ({url.partition("#")[0] for url in requests}, errors) == ({(tmp_path / "r.html").as_uri()}, [])


def operators(page):
    return page.locator("tbody th").all_inner_texts()


def test_matrix_and_totals(show):
    page = show([*RECORDS, RECORDS[0] | {"mode": "export", "status": "error"}])
    assert operators(page) == ["expand", "cdist", "arange", "abs", "flip", "addr", "item"]
    assert [text.split()[0] for text in page.locator("thead th").all_inner_texts()] == ["operator", "export", "trace"]
    assert page.locator("tbody tr", has_text="abs").locator("td").all_inner_texts() == ["error 1/1", "pass 1/1"]
    assert page.locator("tbody tr", has_text="expand").locator("td").all_inner_texts() == ["", "crash 1/2"]
    assert page.locator("#totals .error").inner_text().split() == ["2", "error", "2", "results"]
    page.select_option("#mode", "export")
    assert operators(page) == ["abs"]


def test_search_and_filters(show):
    page = show(RECORDS)
    for query, found in [("CDI", ["cdist"]), ("sigsegv", ["expand"]), ("no such thing", [])]:
        page.fill("#search", query)
        assert operators(page) == found
        assert page.locator("summary").count() == len(found)
    page.fill("#search", "")
    page.click("#totals .wrong_shape")
    assert operators(page) == ["arange"]


def test_one_cause_is_one_group_and_each_case_has_its_script(show):
    first = BY_STATUS["unsupported"]
    page = show([first, first | {"op": "other", "call": "other()", "reproducer": "print(2)"}])
    assert page.locator("summary b").all_inner_texts() == ["addr, other"]
    page.click("summary")
    assert page.locator(".reproducer").text_content() == first["reproducer"]
    assert first["message"] in page.locator(".message").text_content()
    page.select_option(".calls", index=1)
    assert page.locator(".reproducer").text_content() == "print(2)"
    page.click("text=Copy the reproducer")
    assert page.evaluate("getSelection().toString()").strip() == "print(2)"


def test_special_values_are_apart(show):
    page = show([RECORDS[0], RECORDS[0] | {"case": "special", "inputs": "special", "status": "wrong_value"}])
    assert page.locator("tbody td").all_inner_texts() == ["pass 1/1"]
    page.select_option("#inputs", "special")
    assert page.locator("tbody td").all_inner_texts() == ["wrong_value 1/1"]


def test_names_and_messages_stay_text(show):
    text = "</script><!--<img src=x onerror=\"document.title='ran'\">{{ 1 + 1 }} ü"
    fields = dict.fromkeys(["op", "message", "call", "reproducer", "case", "dtype"], text)
    page = show([BY_STATUS["error"] | fields | {"versions": {"torch": text, "openvino": text}}])
    page.click("tbody tr")
    assert page.locator(".message").text_content() == page.locator(".reproducer").text_content() == text
    assert operators(page) == [text]
    assert (page.locator("img").count(), page.title()) == (0, "Operator support: layer-tests")


def test_a_long_list_comes_in_pages(show):
    page = show({"op": f"op{number}", "status": "wrong_value"} for number in range(1200))
    assert (len(operators(page)), page.locator("summary").count()) == (1000, 100)
    page.click("tbody .more")
    assert len(operators(page)) == 1200
    page.fill("#search", "op1199")
    assert page.locator("summary b").all_inner_texts() == ["op1199"]


def result(op, status, mode="trace", message="", **more):
    return {"op": op, "case": f"{op}-{mode}-{status}", "status": status, "mode": mode, "message": message, **more}


ROUNDING = "The difference is 1. Rounding cannot explain this."
MIXED = [
    *(result("abs", "pass", mode) for mode in ("trace", "export")),
    result("cdist", "pass"),
    result("cdist", "wrong_value", "trace", ROUNDING),
    result("cdist", "error", "export", "No such rank"),
    result("expand", "crash", "trace", "The worker died of SIGSEGV."),
    result("round", "wrong_value", "trace", ROUNDING),
]


def causes(page):
    return [" ".join(each.locator(".status, b").all_inner_texts()) for each in page.locator("summary").all()]


def test_a_total_lists_the_operators_that_it_counts(show):
    page = show(MIXED)
    page.click("#totals .pass")
    assert (operators(page), causes(page)) == (["abs"], [])


def test_a_total_lets_go_of_the_chosen_operator(show):
    page = show(MIXED)
    page.click("tbody th >> text=cdist")
    page.click("#totals .crash")
    assert causes(page) == ["crash expand"]


def test_a_cell_shows_only_its_column(show):
    page = show(MIXED)
    page.click("tbody td.error")
    assert causes(page) == ["error cdist"]
    page.click("tbody th >> text=cdist")
    assert causes(page) == ["wrong_value cdist", "error cdist"]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("round", ["round"]),
        ("rounding", ["cdist", "round"]),
        ("crash", ["expand"]),
        ("Wrong Value", ["cdist", "round"]),
        ("wrong", ["cdist", "round"]),
        ("pass", ["abs"]),
        ("sigse", ["expand"]),
        ("(-[\\", []),
    ],
)
def test_search_takes_names_statuses_and_words(show, query, found):
    page = show(MIXED)
    page.fill("#search", query)
    assert operators(page) == found


def test_the_address_holds_the_view(show):
    page = show(MIXED)
    page.select_option("#mode", "trace")
    page.locator("#search").press_sequentially("cdi")
    page.click("tbody th")
    page.reload()
    assert (page.input_value("#mode"), page.input_value("#search")) == ("trace", "cdi")
    assert (operators(page), causes(page)) == (["cdist"], ["wrong_value cdist"])
    assert ROUNDING in page.inner_text(".message")
    page.go_back()
    page.go_back()
    assert (page.input_value("#search"), operators(page)) == ("", ["expand", "cdist", "round", "abs"])
    page.go_back()
    assert page.input_value("#mode") == "all"


def test_an_address_from_another_report_shows_everything(show):
    page = show(MIXED)
    page.goto(f"{page.url}#op=gone&status=%&mode=onnx&column=1")
    assert len(operators(page)) == 4


def test_on_a_phone_a_cause_opens_in_sight(show):
    page = show([*MIXED, *(result(f"op{number}", "pass") for number in range(60))])
    page.set_viewport_size({"width": 375, "height": 667})
    page.click("tbody th >> text=round")
    box = page.locator(".message").bounding_box()
    assert 0 <= box["y"] < 667 - box["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.parametrize("control", ["#totals .crash", "tbody th button", "#chosen"])
def test_the_keyboard_keeps_its_place_and_shows_it(show, control):
    page = show(MIXED)
    page.press("tbody th button", "Enter")
    page.press(control, "Enter")
    focused = "() => [document.activeElement.tagName, getComputedStyle(document.activeElement).outlineStyle]"
    assert page.evaluate(focused) == ["BUTTON", "solid"]


def test_notes_of_passing_results_are_grouped(show):
    page = show([result(op, "pass", notes=[f"Call `eval()` on output {n}."]) for n, op in enumerate(["a", "b"])])
    assert causes(page) == ["pass, with a note a, b"]
    assert page.inner_text("summary code") == "eval()"
