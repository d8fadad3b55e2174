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
    page.set_default_timeout(10_000)
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))

    def show(records):
        (tmp_path / "r.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
        assert main(["report", str(tmp_path / "r.jsonl"), "--html", str(tmp_path / "r.html")]) == 0
        page.goto((tmp_path / "r.html").as_uri())
        return settled(page)

    yield show
    page.close()
    assert ({url.partition("#")[0] for url in requests}, errors) == ({(tmp_path / "r.html").as_uri()}, [])


def settled(page):
    page.wait_for_selector("main:not([aria-busy=true])")
    return page


def operators(page):
    return page.locator("tbody th").all_inner_texts()


def test_matrix_and_totals(show):
    page = show([*RECORDS, RECORDS[0] | {"mode": "export", "status": "error"}])
    assert operators(page) == ["expand", "cdist", "arange", "abs", "flip", "addr", "item"]
    assert [text.split()[0] for text in page.locator("thead th").all_inner_texts()] == ["operator", "export", "trace"]
    assert page.locator("tbody tr", has_text="abs").locator("td").all_inner_texts() == ["error 1/1", "pass 1/1"]
    assert page.locator("tbody tr", has_text="expand").locator("td").all_inner_texts() == ["", "crash 1/2"]
    assert page.locator("#totals .error").inner_text() == "2 error"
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
    page.click(".calls >> text=other()")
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
    settled(page)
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


def program(number, status, kind="", call="", ops=()):
    more = {"variant": kind, "call": call, "ops": ops, "cause": kind and f"{kind}: Other values"}
    return result("fuzz", status, case=f"fuzz[0-{number}-trace]", **more)


PROGRAMS = [
    program(
        1, "wrong_value", "wrong_value-reduce", "w0 / x0.prod(-2)  # x0: float32[2, 1]", ["aten::prod", "aten::div"]
    ),
    program(2, "wrong_shape", "wrong_shape-reshape", "x0.unsqueeze(0).sum([-1])", ["aten::unsqueeze", "aten::sum"]),
    *(program(number, "pass") for number in (3, 4, 5)),
]
SOFTPLUS = "nn.functional.softplus"
FINDINGS = [
    *(
        result(SOFTPLUS, "wrong_value", case=f"softplus[{beta}]", call=f"{SOFTPLUS}(float32[20], beta={beta})")
        | {"message": f"The sample number {number} differs.", "cause": "Other values"}
        for number, beta in enumerate((30, 3, 5))
    ),
    result("test_block", "error", "export", "Summary: there is no way to do it", ops=["aten::gelu"], stage="convert"),
    result("div", "pass", variant="floor_rounding"),
    result("nn.ReLU", "pass", ops=["aten::clamp"]),
    *PROGRAMS,
]


@pytest.mark.parametrize(
    ("queries", "found"),
    [
        (["aten.softplus", "aten::softplus", "torch.ops.aten.softplus.default", "F.softplus()"], [SOFTPLUS]),
        (["beta=3", "beta = 5", "float32[20]", "softplus[5]", "softplus wrong_v"], [SOFTPLUS]),
        (["wrong_v", "wrong v", "Wrong-Value"], [SOFTPLUS, "wrong_value-reduce"]),
        (["gelu", "aten.gelu.default", "aten::ge", "export", "convert"], ["test_block"]),
        (["prod", "aten::prod", "torch.prod", "prod(-2)", "[2, 1]", "wrong_value-reduce"], ["wrong_value-reduce"]),
        (["sum", "unsqueeze sum"], ["wrong_shape-reshape"]),
        (["aten.div"], ["div", "wrong_value-reduce"]),
        (["div.floor_rounding", "floor_rounding"], ["div"]),
        (["aten.clamp", "torch.nn.ReLU"], ["nn.ReLU"]),
        (["fuzz"], ["wrong_value-reduce", "wrong_shape-reshape", "programs without a finding"]),
        (["beta=4", "aten.to", "softplus export", "gelu wrong_v"], []),
    ],
    ids=lambda each: each[0] if each else "nothing",
)
def test_search_takes_operations_arguments_and_other_spellings(show, queries, found):
    page = show(FINDINGS)
    for query in queries:
        page.fill("#search", query)
        assert (query, operators(page)) == (query, found)


def test_a_search_for_an_argument_leaves_only_its_cases(show):
    page = show(FINDINGS)
    page.fill("#search", "beta=3")
    page.click("summary")
    assert page.inner_text(".message") == "The sample number 1 differs."
    assert page.locator(".calls button").count() == 1
    page.reload()
    assert settled(page).inner_text(".message") == "The sample number 1 differs."


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("search=nothing+such&status=pass", "No result matches “nothing such”."),
        ("search=expand&status=pass", "No result within these filters matches “expand”."),
        ("mode=export&status=crash", "No result is within these filters."),
        ("op=expand&mode=export", "expand was not run in this setting."),
        ("op=abs", "All 2 results pass."),
    ],
)
def test_an_empty_list_says_why(show, address, said):
    page = show(MIXED)
    page.goto(f"{page.url}#{address}")
    assert page.inner_text(".nothing").startswith(said)


def test_an_empty_list_offers_the_way_back(show):
    page = show(MIXED)
    page.select_option("#mode", "export")
    page.fill("#search", "expand")
    page.click(".nothing button")
    assert (page.input_value("#mode"), operators(page)) == ("all", ["expand"])


def test_the_address_keeps_the_opened_cause_and_case(show):
    page = show(FINDINGS)
    page.click("summary >> text=softplus")
    page.click(".calls >> text=beta=5")
    address = page.url
    page.go_back()
    assert settled(page).inner_text(".message") == "The sample number 0 differs."
    page.go_back()
    assert settled(page).locator("details[open]").count() == 0
    # The report of another run has other rows, in another order.
    page.goto("about:blank")
    show([*MIXED, *reversed(FINDINGS)]).goto(address)
    assert settled(page).locator(".message").all_inner_texts() == ["The sample number 2 differs."]


def test_the_address_reaches_a_cause_far_down_the_list(show):
    page = show(result(f"op{number:03}", "wrong_value", message=f"It is {number}.") for number in range(150))
    page.click("#causes > .more")
    page.click("summary >> text=op140")
    page.reload()
    assert settled(page).inner_text(".message") == "It is 140."
    assert 0 < page.locator(".message").bounding_box()["y"] < page.viewport_size["height"]


def test_each_line_of_totals_counts_one_thing(show):
    page = show([*MIXED, *PROGRAMS])
    lines = {each.get_attribute("aria-label"): each.inner_text().split("\n") for each in page.locator(".counts").all()}
    assert lines == {
        "4 operators, by worst result": ["1 crash", "2 wrong_value", "1 pass"],
        "7 results of operators": ["1 crash", "2 wrong_value", "1 error", "3 pass"],
        "5 results of random programs": ["1 wrong_value", "1 wrong_shape", "3 pass"],
    }
    page.click("#result-totals .error")
    assert (operators(page), causes(page)) == (["cdist"], ["error cdist"])
    page.click("#program-totals .wrong_value")
    assert causes(page) == ["wrong_value wrong_value-reduce"]


def test_random_programs_are_no_operator(show):
    page = show([*MIXED, *PROGRAMS])
    assert page.locator("#matrix tbody th").all_inner_texts() == ["expand", "cdist", "round", "abs"]
    assert "layer-tests fuzz chains operations at random" in page.inner_text("#programs")
    assert page.locator("summary .program").all_text_contents() == [each["call"] for each in PROGRAMS[:2]]
    assert not show(PROGRAMS).is_visible("#matrix")


@pytest.mark.parametrize("dtypes", [["int64"], ["bool", "float16", "float32", "int32", "int64"]])
def test_on_a_phone_no_failure_or_call_is_cut_off(show, dtypes):
    op = "nn.functional.binary_cross_entropy_with_logits"
    call = f"{op}(float32[5, 5, 5], float32[5, 5, 5], weight=float32[5, 5, 5], reduction='none')"
    statuses = dict.fromkeys(dtypes, "pass") | {"int64": "wrong_structure"}
    page = show(result(op, status, case=dtype, dtype=dtype, call=call) for dtype, status in statuses.items())
    page.set_viewport_size({"width": 390, "height": 844})
    cut = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1 || e.getBoundingClientRect().right > 390).length"
    assert page.eval_on_selector_all(".scroll, tbody th, td", cut) == 0
    page.click("td.wrong_structure")
    assert page.inner_text(".calls").startswith(call)
    assert page.eval_on_selector_all(".calls, .calls > *", cut) == 0


def test_a_name_carries_its_status_while_cells_are_out_of_sight(show):
    page = show(result("op", "pass" if n < 11 else "crash", case=str(n), dtype=f"type{n:02}") for n in range(12))
    assert page.eval_on_selector("tbody th", "name => getComputedStyle(name, '::after').content") == '"crash"'


def test_a_program_and_a_query_stay_text(show):
    text = "</script><img src=x onerror=\"document.title='ran'\">&:#"
    page = show([program(1, "error", text, text, [text]) | {"case": text}])
    page.click("summary")
    page.reload()
    assert [settled(page).text_content(each) for each in ("tbody th", ".program", ".id")] == [text] * 3
    page.fill("#search", f"{text} and more")
    assert text in page.inner_text(".nothing")
    assert (page.locator("img").count(), page.title()) == (0, "Fuzzing: layer-tests")


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("released/*/results.jsonl")), ids=lambda p: p.parent.name
)
def test_every_failure_of_an_earlier_release_can_be_opened(show, path):
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    page, messages = show(records), {}
    for cause in page.locator("details").all():
        cause.locator("summary").click()
        settled(page)
        for case in cause.locator(".calls button").all():
            case.click()
            messages[cause.locator(".id").text_content()] = cause.locator(".message").text_content()
    assert {each["case"]: each["message"] for each in records if each["status"] != "pass"}.items() <= messages.items()
