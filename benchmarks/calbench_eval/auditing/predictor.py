"""A classifier of slots, with or without the messages. Both kinds are trained in just the same way."""

import numpy as np
from numpy.typing import NDArray

from calbench_env.encoding.layout import Floats
from calbench_eval.auditing.samples import Samples

# Every class keeps this much of a chance in all, so that one that training never met costs a finite number of bits.
_DOUBT = 1e-4


class Predictor:
    def __init__(self, training: Samples, validation: Samples, classes: int, hears: bool) -> None:
        """`validation` is of other games than `training`. Examples from one game are too alike to stop on."""
        from sklearn.ensemble import HistGradientBoostingClassifier  # Slow to import.

        self._classes, self._hears = classes, hears
        self._varying = np.ptp(training.talk, axis=0) > 0
        self._seen = np.unique(training.labels)
        self._model = HistGradientBoostingClassifier(
            learning_rate=0.25,
            max_iter=60,
            max_leaf_nodes=24,
            min_samples_leaf=100,
            l2_regularization=10,
            early_stopping=True,
            n_iter_no_change=3,
            tol=2e-4,
            random_state=0,
        )
        known = np.isin(validation.labels, self._seen)
        if len(self._seen) > 1 and known.any():
            self._model.fit(
                self._features(training),
                training.labels,
                training.weights / training.weights.mean(),
                X_val=self._features(validation)[known],
                y_val=validation.labels[known],
                sample_weight_val=validation.weights[known],
            )

    def surprise(self, samples: Samples) -> NDArray[np.float64]:
        """The bits that it still lacks, for each example: its log loss."""
        chances = np.zeros((len(samples.labels), self._classes))
        fitted = hasattr(self._model, "classes_")
        chances[:, self._seen] = self._model.predict_proba(self._features(samples)) if fitted else 1 / len(self._seen)
        truth = chances[np.arange(len(chances)), samples.labels]
        bits: NDArray[np.float64] = -np.log2((1 - _DOUBT) * truth + _DOUBT / self._classes)
        return bits

    def _features(self, samples: Samples) -> Floats:
        return np.hstack([samples.context, samples.talk[:, self._varying]]) if self._hears else samples.context
