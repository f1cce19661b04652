"""Generated datasets, written with NumPy alone, since nothing can be installed where these checks run."""

import functools
import json
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

NIFTI_HEADER = 352


def write_nifti(path: Path, voxels: NDArray[np.generic]) -> None:
    """As 16-bit integers, at 1 mm in RAS."""
    header = bytearray(NIFTI_HEADER)
    struct.pack_into("<i", header, 0, 348)
    struct.pack_into("<8h", header, 40, 3, *voxels.shape[::-1], 1, 1, 1, 1)
    struct.pack_into("<3h9f", header, 70, 4, 16, 0, *[1] * 8, NIFTI_HEADER)  # the type, the spacing and the offset
    struct.pack_into("<h", header, 252, 1)  # a qform, which is the identity
    header[344:348] = b"n+1\0"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header + voxels.astype("<i2").tobytes())


def write_png(path: Path, pixels: NDArray[np.uint8]) -> None:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    header = struct.pack(">2I5B", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + rows) + chunk(b"IEND"))


@functools.cache
def scans(scratch: Path, side: int) -> dict[str, Any]:
    """The settings for five cubes of noise, each with a ball that has a brighter core."""
    folder = scratch / f"scans-{side}"
    random = np.random.default_rng(0)
    for case in range(5):
        z, y, x = (np.linspace(-1, 1, side, dtype=np.float32) + random.uniform(-0.3, 0.3) for _ in range(3))
        radius = np.sqrt(z[:, None, None] ** 2 + y[:, None] ** 2 + x**2)
        label = (radius < 0.6).astype(np.int16) + (radius < 0.3)
        write_nifti(folder / f"labelsTr/case{case}.nii", label)
        write_nifti(folder / f"imagesTr/case{case}_0000.nii", 60 * label + random.integers(1, 100, label.shape))
    labels = {"background": 0, "ball": 1, "core": 2}
    description = {"channel_names": {"0": "MRI"}, "labels": labels, "numTraining": 5, "file_ending": ".nii"}
    (folder / "dataset.json").write_text(json.dumps(description))
    return {"data.datasets": [{"path": str(folder)}]}


@functools.cache
def pictures(scratch: Path) -> dict[str, Any]:
    """The settings for noise in three tints."""
    random = np.random.default_rng(0)
    for number in range(30):
        pixels = random.integers(0, 100, (70, 70, 3), np.uint8)
        pixels[..., number % 3] += 140
        write_png(scratch / f"pictures/{('red', 'green', 'blue')[number % 3]}/{number}.png", pixels)
    return {"data.datasets": [{"path": str(scratch / "pictures")}]}
