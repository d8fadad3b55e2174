"""The outcome of compare or locate in plain words, the same for the terminal, JSON and the page."""

from typing import Any

Data = dict[str, Any]

_RESULTS = {
    "wrong_structure": "gives other outputs",
    "wrong_dtype": "gives another dtype",
    "wrong_shape": "gives another shape",
    "wrong_value": "gives values that rounding cannot explain",
    "unsupported": "has an unsupported operation",
    "error": "fails in {stage}",
    "crash": "crashes in {stage}",
    "hang": "never finishes {stage}",
    "skipped": "was not compared",
}
_KINDS = {
    "defect": "Alone, on eager's inputs, it {}.",
    "combination": "Each of these operations is right alone. Together, on eager's inputs, the span {}.",
    "overflow": "It is right in FP32, but its values overflow the lower precision.",
    "precision": "It is right in FP32, but loses more than the lower precision explains.",
    "capture": "The captured graph holds only for the first inputs. With the others the model {}.",
}
_ALONE = _RESULTS | {"unsupported": "is not supported", "error": "fails", "crash": "crashes", "hang": "hangs"}


def with_verdicts(data: Data) -> Data:
    """The dict of a report or of findings, with a "verdict" for each of its parts and for the whole."""
    results = [each | {"label": f"{each['mode']} on {each['device']}"} for each in data["results"]]
    data = data | {
        "results": [each | {"verdict": _of_result(each)} for each in results],
        "pairs": [each | {"verdict": _of_pair(each)} for each in data["pairs"]],
    }
    for key in {"culprits", "harmless"} & data.keys():
        data[key] = [each | {"verdict": _KINDS[each["kind"]].format(_ALONE[each["status"]])} for each in data[key]]
    return {"verdict": _of_whole(data), **data}


def number(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}"


def largest_error(each: Data) -> str:
    """Of a result, a pair or an output. The largest finite difference alone would hide a NaN."""
    count = each.get("not_finite", 0) + sum(row["not_finite"] for row in each.get("outputs", ()))
    # Where something differs, 0 is only what is left of it: the rest is NaN, or the sign of zero.
    finite = number(each["max_error"]) if each["max_error"] or each["status"] == "pass" else ""
    return f"{count:,} NaN or infinite{f', else {finite}' if finite else ''}" if count else finite


def details(data: Data) -> list[Data]:
    """What the results have to say beyond their status. Those that say the same share one entry."""
    explained = {(label, each["message"]) for each in data.get("culprits", ()) for label in each["seen"]}
    entries: dict[str, Data] = {}
    for each in data["results"]:
        rows = [row | {"name": _output_name(row)} for row in each["outputs"]] if len(each["outputs"]) > 1 else []
        message = "" if (each["label"], each["message"]) in explained else each["message"]
        entry = {"message": message, "notes": list(each["notes"]), "outputs": rows}
        if any(entry.values()):
            entries.setdefault(repr(entry), entry | {"labels": []})["labels"].append(each["label"])
    return list(entries.values())


def culprit_cards(data: Data) -> list[Data]:
    """One for each operation of the source, however often it runs and in however many ways it fails."""
    cards: dict[object, Data] = {}
    for each in data.get("culprits", ()):
        key = (each["module_path"], *each["op"].split(".")[:2], each["source"])
        card = cards.setdefault(key, each | {"number": len(cards) + 1, "seen": [], "members": [], "failures": []})
        card["seen"] = list(dict.fromkeys([*card["seen"], *each["seen"]]))
        card["members"].append(each)
        if each["verdict"] not in [known["verdict"] for known in card["failures"]]:
            card["failures"].append(each)
    for card in cards.values():
        card["times"] = max(sum(m["times"] for m in card["members"] if label in m["seen"]) for label in card["seen"])
    return list(cards.values())


def place(operation: Data) -> str:
    return str(operation["module_path"] or "the model itself")


def _output_name(row: Data) -> str:
    return str(row["name"]) + (f" with more_inputs[{row['call'] - 1}]" if row["call"] else "")


def _of_result(result: Data) -> str:
    if result["status"] != "pass":
        return _RESULTS[result["status"]].format(stage=result["stage"])
    return "agrees, up to rounding" if result["max_error"] else "agrees"


def _of_pair(pair: Data) -> str:
    if pair["at_fault"] == "exporter":
        return "they agree with each other and not with eager, so the exporter is at fault"
    if pair["at_fault"]:
        return f"they differ, and {pair['at_fault']} is at fault"
    if pair["status"] == "pass":
        return "they agree, up to rounding" if pair["max_error"] else "they agree"
    return f"they differ, and {pair['further']} is further from float64" if pair["further"] else "they differ"


def _of_whole(data: Data) -> str:
    labels: dict[str, list[str]] = {}
    for each in data["results"]:
        if each["status"] not in ("pass", "skipped"):
            labels.setdefault(each["verdict"], []).append(each["label"])
    failed = [f"it {verdict} ({', '.join(where)})" for verdict, where in labels.items()]
    said = (
        f"The model does not match eager PyTorch: {'; '.join(failed)}."
        if failed
        else "The outputs agree with eager PyTorch."
    )
    if "culprits" not in data:
        return f"{said} `layer-tests locate` finds the operation." if failed else said
    if not data["culprits"]:
        return f"{said} No operation is to blame."
    first, count = data["culprits"][0], len(culprit_cards(data))
    lead = "The culprit is" if count == 1 else f"There are {count} culprits. The first is"
    return f"{said} {lead} {first['op']} in {place(first)}."
