"""What a change to a site would do to its waits. See docs/report.md."""

from casestudies.advice.what_ifs.answers import Answer, WhatIfs

__all__ = ["Answer", "WhatIfs"]
