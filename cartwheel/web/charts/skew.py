"""How evenly each stage's work is spread over its tasks."""

from typing import NamedTuple

from cartwheel.model.reporting.queries import JobView
from cartwheel.model.reporting.report import StageStats
from cartwheel.model.reporting.skew import StageSkew

_MOST_CARDS = 8
# Past this, a ratio says only how short the other tasks were.
_MOST_RATIO = 100


class SkewCard(NamedTuple):
    """A stage may have only hot keys to show, as when all its work was reused."""

    stage: StageStats
    skew: StageSkew | None

    @property
    def badge(self) -> str:
        if self.skew is None or not self.skew.is_skewed:
            return ""
        most, median = self.skew.seconds.most, self.skew.seconds.median
        ratio = f"over {_MOST_RATIO}" if most > _MOST_RATIO * median else round(most / median)
        return f"slowest is {ratio}\N{MULTIPLICATION SIGN} the median"


def skews(view: JobView) -> list[SkewCard]:
    stages = view.report.stages
    measured = {skew.stage: skew for skew in view.history.skews}
    hot = [n for n, stage in enumerate(stages) if stage.hot_keys and n not in measured]
    shown = [*measured, *hot][:_MOST_CARDS]
    return [SkewCard(stages[number], measured.get(number)) for number in sorted(shown)]
