"""The picture for docs/benchmarks.md."""

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.workloads import DATA

_OURS, _THEIRS = "#c2410c", "#94a3b8"


def draw(seconds: dict[str, dict[str, float]]) -> None:
    """Draw the seconds, which are keyed by job and then by contender, ours first."""
    figure = Figure(figsize=(7, 1.1 * len(seconds)), layout="constrained")
    for axes, (job, times) in zip(
        figure.subplots(len(seconds), sharex=True), seconds.items(), strict=True
    ):
        bars = axes.barh(list(times), list(times.values()), color=[_OURS, *[_THEIRS] * len(times)])
        axes.bar_label(bars, fmt="%.1f s", padding=3)
        axes.set_title(job, loc="left", fontweight="bold")
        axes.invert_yaxis()
        axes.tick_params(left=False, bottom=False, labelbottom=False)
        axes.spines[:].set_visible(False)
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path := DATA / "speed.svg", metadata={"Date": None, "Creator": None})
    print(f"The chart is in {path}")
