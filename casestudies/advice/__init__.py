"""What an operator is told: what a change to their site would do, and trials of wrapping."""

from casestudies.advice.what_ifs.answers import WhatIfs
from casestudies.advice.wrapping import wrapping_advice
from casestudies.errors import Withheld
from casestudies.simulators.trials import Trials, submission_moments

__all__ = ["Trials", "WhatIfs", "Withheld", "submission_moments", "wrapping_advice"]
