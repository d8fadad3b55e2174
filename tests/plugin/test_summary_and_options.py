import pytest


def test_notes_of_passing_tests_are_grouped(pytester, run_pytest):
    pytester.makepyfile(
        test_it="""
        import pytest, torch

        @pytest.mark.parametrize("size", range(2, 7))
        def test_it(size, assert_matches_eager):
            assert_matches_eager(lambda x: (x + 1, torch.rand_like(x)), torch.ones(size))
        """
    )
    result = run_pytest()
    result.assert_outcomes(passed=5)
    result.stdout.fnmatch_lines(["Note: *random*", "  5 results: test_it.py::test_it* and 2 more"], consecutive=True)


def test_the_rerun_line_keeps_the_time_limit(pytester, run_pytest):
    pytester.makepyfile(
        "import torch\ndef test_it(assert_matches_eager): assert_matches_eager(torch.add, torch.ones(1))"
    )
    run_pytest("--layer-timeout=90.5").stdout.fnmatch_lines(["*rerun: pytest * --layer-timeout=90.5"])


def test_static_shapes_give_each_shape_its_own_model(pytester, run_pytest):
    pytester.makepyfile(
        """
        import torch

        def test_it(assert_matches_eager):
            # Tracing bakes in the length.
            more = [(torch.ones(2),), (torch.zeros(3),)]
            assert len(assert_matches_eager(lambda x: x * len(x), torch.ones(3), more_inputs=more).results) == 2
        """
    )
    result = run_pytest("-v", "--layer-shapes=dynamic,static")
    result.stdout.fnmatch_lines(["*trace-dynamic] FAILED*", "*trace-static] PASSED*"])


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [
        ('stage = "compare"\nmessage = "Elements  differ"', "xfailed"),
        ('stage = "convert"', "failed"),
        ('message = "NaN"', "failed"),
    ],
)
@pytest.mark.planted(softplus="ignores_arguments")
def test_a_known_failure_names_its_stage_and_message(keys, outcome, pytester, run_pytest):
    pytester.makepyfile(
        "import torch\ndef test_it(assert_matches_eager): assert_matches_eager(torch.nn.Softplus(3), torch.ones(1))"
    )
    entry = '[[failure]]\ncases = "test_it"\nstatus = "wrong_value"\nopenvino = "2020.1"\nreason = "Because."\n'
    pytester.makefile(".toml", known_failures=entry + keys)
    result = run_pytest()
    result.assert_outcomes(**{outcome: 1})
    assert ("The known failure is wrong_value " in result.stdout.str()) == (outcome == "failed")
