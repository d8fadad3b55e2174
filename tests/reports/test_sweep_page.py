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
    assert (requests, errors) == ([(tmp_path / "r.html").as_uri()], [])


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
