"""The tables and the plot of benchmarks/kernel_speed.py."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

OURS = "custom_ops"
PEERS = ("eager", "torch.compile", "FlagGems")


@dataclass(frozen=True)
class Row:
    group: str
    name: str
    dtype: str
    elements: int
    times: dict[str, float]  # microseconds, by contender
    faults: dict[str, str]  # why a peer was not timed: "wrong", or what it raised

    def speed_beside(self, *others: str) -> float:
        """Our speed, as a multiple of the fastest of these."""
        return min(self.times[other] for other in others if other in self.times) / self.times[OURS]


@dataclass(frozen=True)
class HostRow:
    name: str
    ours: float
    eager: float


def markdown(header: list[str], lines: Iterable[list[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, rule, *lines])


def cells(row: Row, peers: list[str]) -> list[str]:
    size = f", {row.elements // 1024} Ki" if row.group in ("contiguous", "chain") else ""
    times = [
        f"{row.times[name]:.{2 if row.times[name] < 10 else 1}f}" if name in row.times else row.faults.get(name, "")
        for name in (OURS, *peers)
    ]
    lead = round(row.speed_beside(*PEERS), 2)
    return [
        f"{row.name}{size}",
        row.dtype,
        *times,
        f"{row.speed_beside('eager'):.2f}",
        f"{lead:.2f}" if lead >= 1 else f"**{lead:.2f}**",
        f"{row.speed_beside('copy'):.0%}",
    ]


def tables(rows: list[Row], host: list[HostRow]) -> str:
    parts = []
    for group in dict.fromkeys(row.group for row in rows):
        own = [row for row in rows if row.group == group]
        peers = [peer for peer in PEERS if any(peer in row.times or peer in row.faults for row in own)]
        header = [group, "dtype", f"{OURS}, µs", *peers, "× eager", "× best peer", "of a copy"]
        parts.append(markdown(header, [cells(row, peers) for row in own]))
    if gains := [row.speed_beside("eager") for row in rows if row.group == "contiguous" and row.name != "arange"]:
        mean = statistics.geometric_mean(gains)
        parts.append(f"Geometric mean of the contiguous rows, without arange: {mean:.2f}× eager.\n")
    lines = [[row.name, f"{row.ours:.2f}", f"{row.eager:.2f}", f"{row.ours / row.eager:.2f}"] for row in host]
    parts.append(markdown(["host time of a call", f"{OURS}, µs", "eager", "ratio"], lines))
    return "\n".join(parts)


def plot(rows: list[Row], title: str, path: Path) -> None:
    """Each contender's share of a copy's bandwidth, at the largest size and on every layout."""
    from matplotlib.figure import Figure

    largest = max(row.elements for row in rows)
    shown = [row for row in rows if row.group in ("contiguous", "activation", "layout") and row.elements > largest / 2]
    shown = sorted((row for row in shown if row.dtype != "bfloat16"), key=lambda row: row.group == "layout")
    if not shown:
        return
    dtypes = list(dict.fromkeys(row.dtype for row in shown))
    figure = Figure(figsize=(11, 9), layout="constrained")
    figure.suptitle(f"Bandwidth beside a plain copy ({title})")
    for axes, dtype in zip(figure.subplots(1, len(dtypes), sharey=True, squeeze=False)[0], dtypes, strict=True):
        own = [row for row in reversed(shown) if row.dtype == dtype]
        axes.barh(
            [row.name for row in own], [100 * row.speed_beside("copy") for row in own], color="#a6cee3", label=OURS
        )
        for peer, marker, colour in zip(PEERS, "oDx", ("#333333", "#e66101", "#5e3c99"), strict=True):
            timed = [row for row in own if peer in row.times]
            if not timed:
                continue
            shares = [100 * row.times["copy"] / row.times[peer] for row in timed]
            axes.scatter(shares, [row.name for row in timed], marker=marker, color=colour, s=24, label=peer)
        axes.axvline(100, color="grey", linewidth=0.8)
        axes.set(title=dtype, xlabel="% of a copy of as many bytes")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)
