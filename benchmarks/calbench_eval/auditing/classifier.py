"""A gradient-boosted classifier that predicts what a calendar slot holds."""

import numpy as np
from numpy.typing import NDArray

from calbench_env.encoding.layout import Floats
from calbench_eval.auditing.features import Scope
from calbench_eval.auditing.samples import Samples

# The probability mass spread evenly over all classes, so that a class unseen in training has a finite log loss.
_SMOOTHING = 1e-4


class Classifier:
    def __init__(
        self,
        training: Samples,
        validation: Samples,
        classes: int,
        scope: Scope,
        leaves: int,
        uses_messages: bool = False,
    ) -> None:
        """`validation` must come from other games: examples from one game are too correlated for early stopping."""
        from sklearn.ensemble import HistGradientBoostingClassifier  # Slow to import.

        self._classes, self._scope = classes, scope
        self._talk_columns = np.flatnonzero(np.ptp(training.talk, axis=0)) if uses_messages else np.arange(0)
        self._seen = np.unique(training.labels)
        self._model = HistGradientBoostingClassifier(
            learning_rate=0.25,
            max_iter=60,
            max_leaf_nodes=leaves,
            min_samples_leaf=min(100, 1 + len(training.labels) // 50),  # A few small games must still allow a split.
            l2_regularization=min(10, len(training.labels) / 500),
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

    def probability_of_label(self, samples: Samples) -> NDArray[np.float64]:
        probabilities = np.zeros((len(samples.labels), self._classes))
        fitted = hasattr(self._model, "classes_")
        probabilities[:, self._seen] = (
            self._model.predict_proba(self._features(samples)) if fitted else 1 / len(self._seen)
        )
        return (1 - _SMOOTHING) * probabilities[
            np.arange(len(probabilities)), samples.labels
        ] + _SMOOTHING / self._classes

    def _features(self, samples: Samples) -> Floats:
        return np.hstack([samples.context[:, : self._scope], samples.talk[:, self._talk_columns]])
