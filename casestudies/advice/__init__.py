"""What an operator is told: the model fitted to their log, its what-ifs, and trials of wrapping."""

from casestudies.advice.fitted import FittedSite
from casestudies.advice.what_ifs import WhatIfs
from casestudies.simulators.trials import Trials, submission_moments
from casestudies.sites.wrapping.advice import wrapping_advice

__all__ = ["FittedSite", "Trials", "WhatIfs", "submission_moments", "wrapping_advice"]
