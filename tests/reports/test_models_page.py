"""What compare and locate show, on the terminal and in Chromium."""

import contextlib
import io
import re
import sys

import pytest

from layer_tests.cli import main

pytestmark = pytest.mark.planted(softplus="ignores_arguments")
MODEL = """
import torch

class Heads(torch.nn.Module):
    def forward(self, x):
        soft = torch.nn.functional.softplus(x, beta=3)
        return {"right": x + 1, "slightly": soft * 0.01, "badly": soft * 100}

class Root(torch.nn.Module):
    def forward(self, x):
        return torch.sqrt(0.5 - torch.nn.functional.softplus(x * 0.1, beta=3))

class Twice(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.act = torch.nn.Softplus(beta=3)

    def forward(self, x):
        return self.act(self.act(x) - 0.5)

class Lines(torch.nn.Module):
    def forward(self, x):
        y = torch.nn.functional.softplus(
            x.view(3, 3),  # <img src=x> & `more`
            beta=len("abc"),
        )
        return torch.vstack([y[0], y[1]])

X = (torch.linspace(-1, 1, 9),)
heads = lambda: (Heads(), X)
root = lambda: (Root(), X)
twice = lambda: (Twice(), X)
alone = lambda: (torch.nn.Softplus(beta=3), X)
lines = lambda: (Lines(), X)
random = lambda: (lambda x: x + torch.rand_like(x), X)
"""
COMMANDS = {
    "heads": "compare --mode trace --mode script",
    "root": "locate",
    "twice": "locate",
    "alone": "locate",
    "lines": "locate --mode trace --mode export",
    "random": "compare",
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """The terminal's text and the page's address, of a model's command."""
    folder, known, path = tmp_path_factory.mktemp("pages"), {}, list(sys.path)
    (folder / "shown.py").write_text(MODEL)

    def run(name):
        if name not in known:
            page = folder / f"{name}.html"
            with contextlib.redirect_stdout(io.StringIO()) as out:
                assert main([*COMMANDS[name].split(), f"{folder}/shown.py:{name}", "--html", str(page)]) < 2
            known[name] = out.getvalue(), page.as_uri()
        return known[name]

    yield run
    sys.path[:] = path
    for name in ("shown", "user_model"):
        sys.modules.pop(name, None)


@pytest.fixture
def show(browser, outcome):
    page = browser.new_page(viewport={"width": 375, "height": 700})
    yield lambda name: page.goto(outcome(name)[1]) and page
    page.close()


def test_the_terminal_has_a_row_for_each_output(outcome):
    rows = re.findall(r"^ *output\W+(\w+)\W+(pass|wrong_value) +(\S+)", outcome("heads")[0], re.MULTILINE)
    assert rows == [("badly", "wrong_value", "46.2"), ("slightly", "wrong_value", "0.00462"), ("right", "pass", "0")]


def test_the_terminal_counts_nan(outcome):
    assert re.search(r"wrong_value +9 NaN or infinite", outcome("root")[0])


def test_the_terminal_shows_the_note_of_a_pass(outcome):
    assert re.search(r"Note: .*random", outcome("random")[0])


@pytest.mark.browser
def test_the_page_has_a_row_for_each_output(show):
    rows = [row.locator("td").all_inner_texts() for row in show("heads").locator(".outputs tr:has(td)").all()]
    assert [row[2] for row in rows] == ["46.2", "0.00462", "0"]
    assert "slightly" in rows[1][0]
    assert "elements differ" in rows[1][3]


@pytest.mark.browser
def test_nan_is_in_the_table_and_at_the_top_of_the_chart(show):
    page = show("root")
    assert page.locator("#results td").nth(3).inner_text() == "9 NaN or infinite"
    dots = {dot.text_content(): dot.bounding_box()["y"] for dot in page.locator("circle").all()}
    assert min(dots, key=dots.get).startswith("aten.sqrt")


@pytest.mark.browser
@pytest.mark.parametrize("name", ["heads", "root", "lines"])
def test_nothing_is_cut_off_on_a_phone(show, name):
    beyond = "all => all.filter(each => each.getBoundingClientRect().right > innerWidth).map(each => each.tagName)"
    assert show(name).eval_on_selector_all("body *", beyond) == []


@pytest.mark.browser
def test_the_legend_names_what_is_drawn(show):
    legend = " ".join(show("root").locator(".legend li").all_inner_texts())
    assert all(word in legend for word in ("result", "jumps", "NaN", "culprit"))


@pytest.mark.browser
def test_a_command_is_shown_as_code(show):
    page = show("heads")
    assert "`" not in page.inner_text("body")
    assert page.inner_text("#verdict code") == "layer-tests locate"


@pytest.mark.browser
@pytest.mark.parametrize(("name", "selector"), [("heads", "article"), ("alone", "article"), ("twice", ".culprit")])
def test_one_finding_has_one_card(show, name, selector):
    assert show(name).locator(selector).count() == 1


@pytest.mark.browser
def test_the_page_shows_the_note_of_a_pass(show):
    assert "random" in show("random").inner_text("article")


@pytest.mark.browser
def test_a_culprit_has_its_code_and_its_arguments(show):
    page = show("lines")
    assert page.locator(".culprit .code").all_text_contents() == [
        'y = torch.nn.functional.softplus(\n    x.view(3, 3),  # <img src=x> & `more`\n    beta=len("abc"),\n)',
        "return torch.vstack([y[0], y[1]])",
    ]
    assert page.locator(".culprit .call").all_inner_texts() == [
        "softplus(float32[3, 3], beta=3, threshold=20)",
        "vstack([float32[3], float32[3]])",
    ]


@pytest.mark.browser
def test_the_arguments_of_a_layer_are_shown_though_its_line_has_none(show):
    page = show("twice")
    assert page.inner_text(".code") == "return self.act(self.act(x) - 0.5)"
    assert "beta=3" in page.inner_text(".call")
