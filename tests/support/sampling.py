"""Where time is short, long suites try only some of their cases. CI moves the sample with each change to the source."""

import itertools
import os

STRIDE = int(os.environ.get("STRIDE") or 1)
_START = int(os.environ.get("SAMPLE") or 0)


def sampled(cases, stride=STRIDE):
    """At least one, if there is any."""
    cases = list(cases)
    return cases and cases[_START % min(stride, len(cases)) :: stride]


def sampled_numbers(stride=STRIDE):
    return itertools.count(_START % stride, stride)
