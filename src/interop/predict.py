"""Segments a NIfTI scan with the model.onnx beside this script, in the steps that `trainer predict` takes.

    pip install numpy scipy nibabel onnxruntime
    python predict.py scan.nii.gz mask.nii.gz

It is a reference to port or to adapt. It takes several channels along the scan's fourth axis, expects millimetres, and
does not check that the scan is of the kind that the model learnt from. Arrays here are indexed by channel, x, y and z.
"""

import itertools
import json
import os
import sys
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it as it is imported

import nibabel
import numpy as np
import onnxruntime
from nibabel import orientations
from numpy.typing import NDArray
from scipy import ndimage, special

Array = NDArray[Any]
Corner = tuple[int, ...]


def crop_box(image: Array, crop: str) -> tuple[slice, ...]:
    inside = (image > -500 if crop == "body" else image != 0).any(0)
    if crop == "none" or not inside.any():
        return (slice(None),) * 3
    return tuple(ndimage.find_objects(inside.astype(np.uint8))[0])


def normalize(image: Array, preprocessing: Any) -> None:
    inside = ndimage.binary_fill_holes((image != 0).any(0)) if preprocessing["crop"] == "nonzero" else ...
    for values, channel in zip(image, preprocessing["channels"], strict=True):
        kind = channel["normalization"]
        if kind == "ct":
            values[...] = (values.clip(channel["low"], channel["high"]) - channel["mean"]) / channel["deviation"]
        elif kind == "zscore":
            values[inside] = (values[inside] - values[inside].mean()) / max(values[inside].std(), 1e-8)
        elif kind == "rescale_to_0_1":
            values[...] = (values - values.min()) / max(np.ptp(values), 1e-8)
        elif kind == "rgb_to_0_1":
            values /= 255


def thick_axis(*spacings: Array) -> int | None:
    """An axis that is over three times as coarse as the finest is not interpolated."""
    for spacing in spacings:
        if spacing.max() > 3 * spacing.min():
            return int(spacing.argmax()) if (spacing == spacing.max()).sum() == 1 else None
    return None


def resample(values: Array, shape: tuple[int, ...], order: int, thick: int | None) -> Array:
    if thick is not None:
        slices = np.moveaxis(values, thick, 0)
        nearest = ((np.arange(shape[thick]) + 0.5) * len(slices) / shape[thick]).astype(int)
        in_plane = shape[:thick] + shape[thick + 1 :]
        return np.stack([resample(each, in_plane, order, None) for each in slices[nearest]], thick)
    if values.shape == shape:
        return values
    zoomed: Array = ndimage.zoom(values, np.divide(shape, values.shape), order=order, mode="nearest", grid_mode=True)
    return zoomed.clip(values.min(), values.max())


class Axis:
    """Where windows that overlap by half start. The first pass takes the fewest of them that cover the axis."""

    def __init__(self, size: int, side: int) -> None:
        room = size - side
        self.starts = np.linspace(0, room, 1 + min(room, -(-2 * room // side))).round().astype(int).tolist()
        self.firsts = [0]
        for start, following in itertools.pairwise([*self.starts[1:], np.inf]):
            if following > self.firsts[-1] + side:
                self.firsts.append(start)
        self.owner = np.array(self.firsts)[abs(2 * (np.arange(size)[:, None] - self.firsts) + 1 - side).argmin(1)]
        edge = side // 8
        self.cores = {at: slice(at + edge * (at > 0), at + side - edge * (at < room)) for at in self.starts}


def bands(axes: list[Axis], patch: Array) -> list[list[Corner]]:
    """All windows, in groups of slices that have about four million voxels in the first pass."""
    groups: list[list[Corner]] = []
    voxels = np.inf
    for z in axes[2].starts:
        if voxels >= 1 << 22:
            groups, voxels = [*groups, []], 0
        groups[-1] += itertools.product(axes[0].starts, axes[1].starts, [z])
        voxels += (z in axes[2].firsts) * len(axes[0].firsts) * len(axes[1].firsts) * patch.prod()
    return groups


def mean_over_flips(session: Any, batch: Array, dims: list[int]) -> Array:
    """Test-time augmentation, over every combination of `dims`."""
    if not dims:
        return np.asarray(session.run(["logits"], {"image": np.ascontiguousarray(batch)})[0])
    first, *rest = dims
    flipped = np.flip(mean_over_flips(session, np.flip(batch, first), rest), first)
    return np.asarray((mean_over_flips(session, batch, rest) + flipped) / 2)


def sliding_window(session: Any, image: Array, patch: Array, config: Any) -> Array:
    """Averages windows' logits with Gaussian weights. They overlap only where there is foreground or doubt."""
    margins = [(each // 2, each - each // 2) for each in (patch - image.shape[1:]).clip(0)]
    outside = np.broadcast_to(config.get("padding", 0), len(image))
    padded = np.stack([np.pad(image[c], margins, constant_values=value) for c, value in enumerate(outside)])
    in_scan = np.pad(np.ones(image.shape[1:], bool), margins)
    axes = [Axis(size, side) for size, side in zip(in_scan.shape, patch.tolist(), strict=True)]
    x, y, z = (np.exp(-(((np.arange(side) - side // 2) * 8 / side) ** 2) / 2) for side in patch)
    gaussian = (x[:, None, None] * y[:, None] * z).astype(np.float32)
    sums = np.zeros((session.get_outputs()[0].shape[1], *in_scan.shape), np.float32)
    weights, doubt = np.zeros_like(padded[0]), np.zeros_like(in_scan)

    def add(corner: Corner) -> Array:
        window: Any = (..., *map(slice, corner, corner + patch))
        batch = padded[window].transpose(0, 3, 2, 1).reshape(1, *session.get_inputs()[0].shape[1:])
        logits = mean_over_flips(session, batch, config.get("tta_dims", []))
        logits = logits.reshape(-1, *patch[::-1]).transpose(0, 3, 2, 1)
        sums[window] += logits * gaussian
        weights[window] += gaussian
        odds = logits[1:] - logits[0] if config["activation"] == "softmax" else logits
        return np.asarray(odds.max(0) > np.log(0.01))

    def doubt_in_core(corner: Corner) -> Array:
        return doubt[tuple(axis.cores[at] for axis, at in zip(axes, corner, strict=True))]

    for band in bands(axes, patch):
        first_pass = [
            each
            for each in band
            if config["all_windows"] or all(at in axis.firsts for axis, at in zip(axes, each, strict=True))
        ]
        for corner in first_pass:  # a voxel is judged by the window in which it is most central
            window = tuple(map(slice, corner, corner + patch))
            x, y, z = (axis.owner[part] == part.start for axis, part in zip(axes, window, strict=True))
            doubt[window] |= add(corner) & x[:, None, None] & y[:, None] & z & in_scan[window]
        for corner in first_pass:
            doubt_in_core(corner)[...] = False
        while (neediest := max((np.count_nonzero(doubt_in_core(each)), each) for each in band))[0] > 0:
            add(neediest[1])
            doubt_in_core(neediest[1])[...] = False
    return np.asarray(sums / weights)[:, in_scan].reshape(-1, *image.shape[1:])


def choose_classes(logits: Array, labeling: Any) -> Array:
    if labeling["activation"] == "sigmoid":  # the background has what the classes leave
        logits = np.concatenate([special.logit((1 - special.expit(logits).sum(0, keepdims=True)).clip(0)), logits])
    if labeling["activation"] != "regions":
        return np.asarray(logits.argmax(0))
    classes = np.zeros(logits.shape[1:], int)
    for own, target in zip(logits, labeling["targets"], strict=True):
        classes[own > 0] = target["painted"]
    for overlap in labeling["overlaps"]:
        classes[(logits[np.array(overlap["classes"]) - 1] > 0).all(0)] = overlap["painted"]
    return classes


def postprocess(classes: Array, logits: Array, config: Any, voxel_volume: float) -> None:
    """Removes a class's small components. Its largest stays, unless the step has a least probability."""
    is_softmax = config["labeling"]["activation"] == "softmax"
    for step in config.get("postprocessing", []):
        (target,) = (each for each in config["labeling"]["targets"] if each["name"] == step["class"])
        is_region = config["labeling"]["activation"] == "regions"
        inside = np.isin(classes, target["classes"] if is_region else target["painted"])
        components, count = ndimage.label(inside, np.ones((3, 3, 3)))
        volumes = np.bincount(components[inside], minlength=count + 1) * voxel_volume
        goes = volumes < step.get("least_volume", np.inf)
        if "least_probability" in step:
            top = (special.softmax(logits[:, inside], 0) if is_softmax else special.expit(logits[:, inside])).max(0)
            goes |= np.bincount(components[inside], top, count + 1) * voxel_volume < step["least_probability"] * volumes
        else:
            goes &= volumes < volumes.max()
        classes[inside & goes[components]] = 0


def segment(model: Path, scan: Any) -> Array:
    session = onnxruntime.InferenceSession(model)
    config = json.loads(session.get_modelmeta().custom_metadata_map["trainer"])
    plan = config["preprocessing"]
    if not scan.header["sform_code"] and not scan.header["qform_code"]:  # such a file is taken for LPS
        scan = nibabel.Nifti1Image(scan.dataobj, np.diag([-1, -1, 1, 1] * np.append(scan.header.get_zooms()[:3], 1)))
    own_axes = orientations.io_orientation(scan.affine)
    codes = "RAS" if plan["orientation"] == "ras" else plan["file_axes"]
    axes = orientations.axcodes2ornt(codes) if codes else own_axes
    scan = scan.as_reoriented(orientations.ornt_transform(own_axes, axes))
    image = np.moveaxis(scan.get_fdata(dtype=np.float32).reshape(*scan.shape[:3], -1), -1, 0)
    image = np.nan_to_num(image, posinf=0, neginf=0)

    box = crop_box(image, plan["crop"])
    image = image[(..., *box)].copy()
    normalize(image, plan)
    spacing, target = np.array(scan.header.get_zooms()[:3], float), np.array(plan["spacing"], float)
    patch = config["patch_size"][::-1]
    if (axis := plan["slice_axis"]) is not None:
        target[axis] = spacing[axis]
        patch.insert(axis, 1)
    shape = tuple((spacing / target * image.shape[1:]).round().clip(1).astype(int))
    prepared = np.stack([resample(channel, shape, 3, thick_axis(spacing, target)) for channel in image])

    logits = sliding_window(session, prepared, np.array(patch), config)
    logits = np.stack([resample(each, image.shape[1:], 1, thick_axis(target, spacing)) for each in logits])
    classes = np.zeros(scan.shape[:3], np.uint8)
    classes[box] = choose_classes(logits, config["labeling"])
    postprocess(classes[box], logits, config, spacing.prod())
    mask = np.array(config["labeling"]["values"], np.uint16)[classes]
    return np.asarray(orientations.apply_orientation(mask, orientations.ornt_transform(axes, own_axes)))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    source = nibabel.load(sys.argv[1])
    nibabel.save(
        nibabel.Nifti1Image(segment(Path(__file__).with_name("model.onnx"), source), source.affine), sys.argv[2]
    )
