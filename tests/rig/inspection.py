"""What `trainer inspect` says of a file. Arrays are (x, y, z), and affines go to RAS, as in nibabel."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from tests.rig.processes import TRAINER
from tests.rig.runs import run
from tests.rig.writers import TO_LPS, Array


def inspect(path: Path, *flags: str | Path) -> Any:
    done = subprocess.run([TRAINER, "inspect", path, "--json", *flags], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise AssertionError(done.stderr)
    return json.loads(done.stdout) | {"log": done.stderr}


def refusal(path: Path, *flags: str | Path) -> str:
    output = run([TRAINER, "inspect", path, *flags], 65)
    if str(path) not in output:
        raise AssertionError(f"the file is not named: {output}")
    return output


def weighted_sum(values: Array) -> float:
    """Of values in the order in which their file stores them."""
    return float((values.flatten().astype(np.float64) * (1 + np.arange(values.size) % 251)).sum())


def assert_holds(facts: Any, voxels: Array, affine: Array) -> None:
    np.testing.assert_equal((facts["shape"], facts["weighted_sum"]), (list(voxels.shape), weighted_sum(voxels.T)))
    np.testing.assert_allclose(facts["affine_lps"], (TO_LPS @ affine)[:3].flatten(), atol=1e-4)
