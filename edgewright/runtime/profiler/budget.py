"""A latency budget: limits in milliseconds, by names such as request.p90."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

from edgewright.errors import EdgewrightError, unknown
from edgewright.runtime.profiler.report import Case, Check

_FIGURES = [
    "load",
    *(f"{name}.{of}" for name in ("request", "first_token", "token") for of in ("p50", "p90", "p99", "mean")),
]


def limits(budget: Mapping[str, float]) -> dict[str, float]:
    """`budget`, checked. A latency that names no percentile means its p90."""
    full = {name if name == "load" or "." in name else f"{name}.p90": ms for name, ms in budget.items()}
    for name, ms in full.items():
        if name not in _FIGURES:
            raise unknown("in a budget, the figure", name, _FIGURES)
        if not isinstance(ms, Real) or not 0 < ms < math.inf:
            raise EdgewrightError(f"the budget for {name} must be a number of milliseconds above 0, not {ms!r}")
    return full


def checks(cases: Sequence[Case], budget: Mapping[str, float]) -> list[Check]:
    found = []
    for index, case in enumerate(cases):
        for figure, limit in budget.items():
            name, _, statistic = figure.partition(".")
            if statistic and getattr(case, name) is None:
                raise EdgewrightError(f"these requests have no {name} time; give the budget for `request` instead")
            ms = getattr(getattr(case, name), statistic) if statistic else case.load_ms
            found.append(Check(index, figure, float(limit), ms, ms <= limit))
    return found
