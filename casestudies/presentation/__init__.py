"""What a study notebook needs to show and save its results. Drawing is in the submodules `plots` and `fit_plots`."""

from casestudies.base.table_text import plain
from casestudies.presentation.outputs import Outputs, finding, say, show_figure
from casestudies.presentation.real_logs import RealLogs
from casestudies.presentation.scorecard import Scorecard
from casestudies.presentation.study import Study, given_or
from casestudies.presentation.teaching import explore, self_check

__all__ = [
    "Outputs",
    "RealLogs",
    "Scorecard",
    "Study",
    "explore",
    "finding",
    "given_or",
    "plain",
    "say",
    "self_check",
    "show_figure",
]
