"""The learning curve, as a CSV file and as a plot."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, StrMethodFormatter

from calbench_env.io.files import write_atomically

Curve = Sequence[Mapping[str, Any]]

_PANELS = {"score": "score", "success_rate": "success rate", "excess_cost": "excess cost", "vps": "VPS"}
_STRICT_PANELS = {"score_strict": "strict score"} | dict(list(_PANELS.items())[1:]) | {"exposure": "exposure (bits)"}


def write_csv(path: Path, curve: Curve) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in curve for name in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows(curve)
    write_atomically(path, [text.getvalue().encode()])


def draw(path: Path, curves: Mapping[str, Curve], references: Mapping[str, Mapping[str, float]]) -> None:
    """Plot each curve against PPO steps, with a horizontal line for each reference team."""
    panels = _STRICT_PANELS if all("exposure" in curve[-1] for curve in curves.values()) else _PANELS
    figure = Figure(figsize=(3 * len(panels), 3.3), layout="constrained")
    for panel, (name, title) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for label, curve in curves.items():
            # Of the lessons, all at step 0, keep the last.
            latest = {row["steps"]: row[name] for row in curve if row.get(name) is not None}
            panel.plot(list(latest), list(latest.values()), marker=".", label=label)
        for (label, figures), dashes in zip(references.items(), ("--", ":", "-."), strict=False):
            panel.axhline(figures[name], color="0.3", linestyle=dashes, linewidth=1, label=label)
        own = name == "score" and any("team_score" in curve[0] for curve in curves.values())
        panel.set(title="the learner's own score" if own else title, xlabel="PPO steps")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        if panels is _STRICT_PANELS and name in ("score_strict", "excess_cost"):  # The start is far from the end.
            panel.set_yscale("symlog", linthresh=0.1 if name == "score_strict" else 10)
            panel.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        panel.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    write_atomically(path, [picture.getvalue()])
