"""The comparison of two multi-label classifiers against scikit-learn and SciPy."""

import json
import subprocess

import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import average_precision_score

from tests.rig.processes import TRAINER


def test_the_difference_in_map_and_its_interval(tmp_path):
    random = np.random.default_rng(0)
    targets = random.integers(0, 2, (60, 2))
    logits = [np.round(skill * targets + random.normal(size=targets.shape), 1) for skill in (0.5, 1.5)]  # with ties
    for name, own in zip("ab", logits, strict=True):
        cases = {f"{i:02}": {"targets": targets[i].tolist(), "logits": own[i].tolist()} for i in range(60)}
        (tmp_path / name).write_text(json.dumps({"metric": "map", "class_names": ["x", "y"], "cases": cases}))
    ours = json.loads(subprocess.check_output([TRAINER, "compare", tmp_path / "a", tmp_path / "b", "--json"]))

    def difference(drawn):
        first, second = (average_precision_score(targets[drawn], own[drawn]) for own in logits)
        return second - first

    theirs = scipy.stats.bootstrap([np.arange(60)], difference, n_resamples=1500, method="percentile", rng=0)
    assert ours["difference"] == pytest.approx(difference(np.arange(60)))
    assert ours["interval"] == pytest.approx(list(theirs.confidence_interval), abs=0.3 * theirs.standard_error)
