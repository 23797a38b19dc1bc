"""The two ensembles that an audit compares: a baseline without messages, and an eavesdropper with them.

Whatever the eavesdropper predicts better than the baseline counts as a leak. A single flexible classifier overfits
a few games, which makes even random messages look informative, so both ensembles also include smaller classifiers.
"""

import numpy as np
from numpy.typing import NDArray

from calbench_eval.auditing.classifier import Classifier
from calbench_eval.auditing.features import Scope
from calbench_eval.auditing.samples import Route, Samples

_Table = NDArray[np.float64]

# Each classifier's scope, and the maximum number of leaves in its trees.
_EAVESDROPPER = (Scope.SEATS, 24)
_BASELINE = ((Scope.BASICS, 5), (Scope.SLOT, 12), _EAVESDROPPER, (Scope.CALENDAR, 8))

_EM_STEPS = 300


def log_losses(training: Samples, validation: Samples, test: Samples, classes: int) -> tuple[_Table, _Table]:
    """Return the log loss in bits on each example of `test`, without messages and with them."""
    models = [Classifier(training, validation, classes, *kind) for kind in _BASELINE]
    if np.ptp(training.talk, axis=0).any():
        models.append(Classifier(training, validation, classes, *_EAVESDROPPER, uses_messages=True))
    tried, tested = (
        np.column_stack([model.probability_of_label(part) for model in models]) for part in (validation, test)
    )

    def blend(count: int) -> _Table:
        shares = np.array([_mixture_weights(tried[:, :count], validation, route) for route in Route])
        bits: _Table = -np.log2((tested[:, :count] * shares[test.routes]).sum(axis=1))
        return bits

    return blend(len(_BASELINE)), blend(len(models))


def _mixture_weights(probabilities: _Table, samples: Samples, route: Route) -> _Table:
    """Fit the classifiers' mixture weights on one route, by expectation maximisation."""
    rows = samples.routes == route
    probabilities, weights = probabilities[rows], samples.weights[rows]
    shares = np.full(probabilities.shape[1], 1 / probabilities.shape[1])
    if rows.any():
        for _ in range(_EM_STEPS):
            shares *= (weights / (probabilities @ shares)) @ probabilities / weights.sum()
    return shares
