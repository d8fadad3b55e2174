from layer_tests.check_kernel.search import FAMILIES


def only(*families):
    return {"skip": [family for family in FAMILIES if family not in families]}


def broken(report):
    return [failure.broken for failure in report.failures]
