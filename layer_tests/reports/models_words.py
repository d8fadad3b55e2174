"""The outcome of compare or locate in plain words, the same for the terminal, JSON and the page."""

from collections.abc import Iterable
from typing import Any

from layer_tests.results.measures import COMPRESSION, PRECISION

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
_UNCOMPARED = ("unsupported", "error", "crash", "hang")
_KINDS = {
    "defect": "Alone, on eager's inputs, it {}.",
    "combination": "Each of these operations is right alone. Together, on eager's inputs, the span {}.",
    "overflow": "It is right in FP32, but its values do not fit 16 bits.",
    "precision": "It is right in FP32, but in 16 bits it loses digits that the outputs need.",
    "saved": "The saved model computes something else here than the module does.",
    "storage": "Its constant does not fit FP16, in which save_model stores it by default.",
    "quantiser": "Its quantiser does not suit the values that it is given.",
    "capture": "The captured graph holds only for the first inputs. With the others the model {}.",
}
_ALONE = _RESULTS | {"unsupported": "is not supported", "error": "fails", "crash": "crashes", "hang": "hangs"}


def with_verdicts(data: Data) -> Data:
    """The dict of a report or of findings, with a "verdict" for each of its parts and for the whole."""
    results = [each | {"label": f"{each.get('part') or each['mode']} on {each['device']}"} for each in data["results"]]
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
    finite += " in FP32" * bool(finite and each.get("precision", "FP32") != "FP32" and not count)
    return f"{count:,} NaN or infinite{f', else {finite}' if finite else ''}" if count else finite


def precision(result: Data) -> str:
    return str(result["precision"]) + ", predicted" * result["predicted"]


def details(data: Data) -> list[Data]:
    """What the results have to say beyond their status. Those that say the same share one entry."""
    explained = {(label, each["message"]) for each in data.get("culprits", ()) for label in each["seen"]}
    entries: dict[str, Data] = {}
    for each in data["results"]:
        names = {row["number"]: row["name"] for row in each.get("inputs", ())}
        rows = [row | {"name": _output_name(row, names)} for row in each["outputs"]]
        # The steps of a language model, and the one output of each input, are told in other ways.
        rows = [] if each.get("decoding") or len({row["name"] for row in each["outputs"]}) < 2 else rows
        message = "" if (each["label"], each["message"]) in explained else each["message"]
        settings = ", ".join(f"{key}={value}" for key, value in each.get("settings", {}).items())
        entry = {"message": message, "settings": settings, "notes": list(each["notes"]), "outputs": rows}
        entry["inputs"] = list(each.get("inputs", ()))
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


def percent(share: float | None) -> str:
    return "" if share is None else "NaN or infinity" if share >= 1e30 else f"{100 * share:.3g}%"


def input_cells(row: Data) -> list[str]:
    """Its error, cosine similarity and top-1 agreement."""
    cosine = "" if row["cosine"] is None else f"{row['cosine']:.6f}"
    return [number(row["error"]) or "not finite", cosine, percent(row["top1"])]


def _output_name(row: Data, inputs: dict[int, str]) -> str:
    name = inputs.get(row["call"], f"more_inputs[{row['call'] - 1}]" if row["call"] else "inputs")
    return str(row["name"]) + ("" if name == "inputs" else f" with {name}")


def _of_result(result: Data) -> str:
    if result["status"] != "pass":
        if result["cause"] == PRECISION:
            return f"{'is predicted to lose' if result['predicted'] else 'loses'} too much in {result['precision']}"
        lossy = result.get("cause") == COMPRESSION
        return "loses too much to compression" if lossy else _RESULTS[result["status"]].format(stage=result["stage"])
    if _is_approximated(result):
        return f"{'has no defect' if result['compression'] else 'agrees'}, and loses {percent(result['loss'])}"
    return "agrees, up to rounding" if result["max_error"] else "agrees"


def _is_approximated(result: Data) -> bool:
    return bool(result["loss"] and (result["compression"] or result["precision"] != "FP32"))


def _of_pair(pair: Data) -> str:
    if pair["at_fault"] == "exporter":
        return "they agree with each other and not with eager, so the exporter is at fault"
    if pair["at_fault"]:
        return f"they differ, and {pair['at_fault']} is at fault"
    if pair["status"] == "pass":
        return "they agree, up to rounding" if pair["max_error"] else "they agree"
    return f"they differ, and {pair['further']} is further from float64" if pair["further"] else "they differ"


def _of_results(results: list[Data]) -> str:
    def labels(chosen: Iterable[Data]) -> str:
        return ", ".join(each["label"] for each in chosen)

    def reasons(chosen: list[Data]) -> str:
        verdicts = dict.fromkeys(each["verdict"] for each in chosen)
        return "; ".join(f"it {said} ({labels(e for e in chosen if e['verdict'] == said)})" for said in verdicts)

    passed = [each for each in results if each["status"] == "pass"]
    failed = [each for each in results if each["status"] not in ("pass", "skipped")]
    if any(each["status"] not in _UNCOMPARED for each in failed):
        return f"The model does not match eager PyTorch: {reasons(failed)}."
    if failed and passed:
        agreed = f"The outputs agree with eager PyTorch ({labels(passed)})."
        return f"{agreed} The rest could not be compared: {reasons(failed)}."
    if not passed:
        return f"The model could not be compared with eager PyTorch{f': {reasons(failed)}' if failed else ''}."
    if lowered := [each for each in passed if each["precision"] != "FP32" and each["loss"]]:
        worst = max(lowered, key=lambda each: each["loss"])
        loses = "is predicted to lose" if worst["predicted"] else "loses"
        lost = f"In {worst['precision']} the model {loses} {percent(worst['loss'])}."
        return f"The outputs agree with eager PyTorch. {lost}"
    if losses := [each["loss"] for each in results if each.get("compression") and each.get("loss")]:
        return f"The model has no defect. Compression moves its outputs by {percent(max(losses))} from eager PyTorch's."
    return "The outputs agree with eager PyTorch."


def _of_whole(data: Data) -> str:
    said = _of_results(data["results"])
    failed = [each for each in data["results"] if each["status"] not in ("pass", "skipped")]
    # It converts the module anew, so it is of no use for a saved model.
    fixable = any(each.get("backend") == "openvino" and each["mode"] != "ir" for each in failed)
    if "culprits" not in data:
        step = "the operation, and `layer-tests fix` tries to mend it" if fixable else "the place"
        return f"{said} `layer-tests locate` finds {step}." if failed else said
    advice = " `layer-tests fix` tries to make a model that works." * fixable
    advice = advice or " `layer-tests fix --ir` restores the layers that it takes." * bool(
        failed and data.get("rankings")
    )
    if not data["culprits"]:
        return f"{said} No operation is to blame.{advice}"
    first, count = data["culprits"][0], len(culprit_cards(data))
    lead = "The culprit is" if count == 1 else f"There are {count} culprits. The first is"
    return f"{said} {lead} {first['op']} in {place(first)}.{advice}"
