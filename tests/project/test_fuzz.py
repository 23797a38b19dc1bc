from random import Random

import pytest

from fuzzing import TARGETS, damaged


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_input_is_read_rightly_or_refused_by_name(target, tmp_path):
    check, samples = TARGETS[target]
    assert all(check(sample, tmp_path) for sample in samples)
    rng = Random(target)
    accepted = [check(damaged(rng.choice(samples), rng), tmp_path) for _ in range(200)]
    assert 2 < sum(accepted) < 180
