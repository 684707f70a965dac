"""Chooses the cheapest forms that keep a budget. Estimates only order the plans; measurements decide."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from edgewright.quantize.forms import Form

AIM = 0.7  # of the budget; the rest is a margin for text unlike the sample
_NEAR = 0.8  # of the aim; a plan that loses less than this has room for faster forms
_REFINEMENTS = 2

Plan = dict[str, Form]


class Option(NamedTuple):
    form: Form
    cost: float
    error: float  # the estimated squared error at the model's output


class Rung(NamedTuple):
    plan: Plan
    cost: float
    error: float


def path(options: Mapping[str, Sequence[Option]]) -> list[Rung]:
    """Plans from every layer's first option to its last. Each makes the change that saves most error for its cost."""
    chosen = dict.fromkeys(options, 0)

    def best_change(name: str) -> tuple[float, str, int]:
        now = options[name][chosen[name]]
        later = list(enumerate(options[name]))[chosen[name] + 1 :]
        return max(((now.error - o.error) / max(o.cost - now.cost, 1), name, index) for index, o in later)

    changes = {name: best_change(name) for name in options if len(options[name]) > 1}
    rungs = []
    while True:
        picks = {name: options[name][index] for name, index in chosen.items()}
        plan = {name: pick.form for name, pick in picks.items()}
        rungs.append(Rung(plan, sum(p.cost for p in picks.values()), sum(p.error for p in picks.values())))
        if not changes:
            return rungs
        _, name, chosen[name] = max(changes.values())
        if chosen[name] + 1 < len(options[name]):
            changes[name] = best_change(name)
        else:
            del changes[name]


def choose(rungs: Sequence[Rung], first_share: float, trial: Callable[[Plan], float], power: float = 1.0) -> Plan:
    """The plan to use, when the first rung missed the aim.

    `trial` measures the share of the budget that a plan uses, which grows as the `power` of its error.
    The last rung is float, and is taken to lose nothing.
    """
    missed, kept = 0, len(rungs) - 1
    shares = {missed: first_share, kept: 0.0}
    misses = refinements = 0
    while kept - missed > 1 and refinements <= _REFINEMENTS:
        if shares[kept] >= _NEAR * AIM or rungs[kept].cost < 1.01 * rungs[missed].cost:
            break
        high, low, goal = (share ** (1 / power) for share in (shares[missed], shares[kept], 0.95 * AIM))
        between = (goal - low) / (high - low) if math.isfinite(high) else 0.1
        error = rungs[kept].error + between * (rungs[missed].error - rungs[kept].error)
        index = next((at for at in range(missed + 1, kept) if rungs[at].error <= error), kept - 1)
        if misses > 2:  # the estimates are poor for this model, so halve the range whatever they say
            index = max(index, (missed + kept) // 2)
        shares[index] = trial(rungs[index].plan)
        if shares[index] <= AIM:
            kept = index
        else:
            missed, misses = index, misses + 1
        refinements += kept < len(rungs) - 1
    return rungs[kept].plan
