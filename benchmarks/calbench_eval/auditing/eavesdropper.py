"""The eavesdropper: a gradient-boosted classifier that predicts what a cell held at the start."""

import numpy as np
from numpy.typing import NDArray

from calbench_eval.auditing.samples import Route, Samples

_Table = NDArray[np.float64]

_TRUSTS = np.array([0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98, 0.995])
"""The shares that the classifier may have in a prediction. The prior has the rest, which limits a mistake's cost."""


def bits_gained(training: Samples, validation: Samples, test: Samples) -> _Table:
    """For each cell of `test`: log2 of the probability that the eavesdropper gives its content, over the prior's.

    The three must come from different games, since the cells of one game are correlated.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier  # Slow to import.

    columns, known = np.flatnonzero(np.ptp(training.features, axis=0)), np.isin(validation.labels, training.labels)
    if len(set(training.labels)) < 2 or not known.any():
        return np.zeros(len(test.labels))
    model = HistGradientBoostingClassifier(
        learning_rate=0.25,
        max_iter=60,
        max_leaf_nodes=24,
        min_samples_leaf=min(100, 1 + len(training.labels) // 50),  # A few small games must still allow a split.
        l2_regularization=min(10, len(training.labels) / 500),
        early_stopping=True,
        n_iter_no_change=3,
        tol=2e-4,
        random_state=0,
    )
    # Tasks have different priors. With these weights, the classifier learns the factor by which to multiply any prior.
    weights, validation_weights = (part.weights / part.chances for part in (training, validation))
    model.fit(
        training.features[:, columns],
        training.labels,
        weights / weights.mean(),
        X_val=validation.features[:, columns][known],
        y_val=validation.labels[known],
        sample_weight_val=validation_weights[known],
    )

    def gains(samples: Samples) -> _Table:
        """Shaped (cells, trusts)."""
        factors = np.full(samples.priors.shape, 1e-9)
        factors[:, model.classes_] += model.predict_proba(samples.features[:, columns])
        ratios = factors[np.arange(len(factors)), samples.labels] / (factors * samples.priors).sum(axis=1)
        bits: _Table = np.log2(1 + _TRUSTS * (ratios[:, None] - 1))
        return bits

    tried = gains(validation) * validation.weights[:, None]
    best = np.array([tried[validation.routes == route].sum(axis=0).argmax() for route in Route])
    return np.take_along_axis(gains(test), best[test.routes, None], axis=1).ravel()
