"""The two predictors that an audit compares. Each blends classifiers; only the eavesdropper has one that hears.

Whatever the deaf predictor gets wrong, and the eavesdropper happens to get right, is counted as a leak. One supple
classifier learns a few games by heart, and then even random talk seems to tell. So stiff ones stand beside it.
"""

import numpy as np
from numpy.typing import NDArray

from calbench_eval.auditing.classifier import Classifier
from calbench_eval.auditing.features import Scope
from calbench_eval.auditing.samples import Route, Samples

_Table = NDArray[np.float64]

# Each classifier's scope, and the leaves of its trees.
_HEARING = (Scope.SEATS, 24)
_DEAF = ((Scope.BASICS, 5), (Scope.SLOT, 12), _HEARING, (Scope.CALENDAR, 8))

_EM_STEPS = 300


def surprises(training: Samples, validation: Samples, test: Samples, classes: int) -> tuple[_Table, _Table]:
    """The log loss in bits on each example of `test`: with no messages, and with them."""
    models = [Classifier(training, validation, classes, *kind) for kind in _DEAF]
    if np.ptp(training.talk, axis=0).any():
        models.append(Classifier(training, validation, classes, *_HEARING, hears=True))
    tried, tested = (np.column_stack([model.chance_of_truth(part) for model in models]) for part in (validation, test))

    def blend(count: int) -> _Table:
        shares = np.array([_shares(tried[:, :count], validation, route) for route in Route])
        bits: _Table = -np.log2((tested[:, :count] * shares[test.routes]).sum(axis=1))
        return bits

    return blend(len(_DEAF)), blend(len(models))


def _shares(chances: _Table, samples: Samples, route: Route) -> _Table:
    """The likeliest mixture of the classifiers on one route, by expectation maximisation."""
    rows = samples.routes == route
    chances, weights = chances[rows], samples.weights[rows]
    shares = np.full(chances.shape[1], 1 / chances.shape[1])
    if rows.any():
        for _ in range(_EM_STEPS):
            shares *= (weights / (chances @ shares)) @ chances / weights.sum()
    return shares
