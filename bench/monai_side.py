"""MONAI's side of the benchmarks. Where it has a choice, it gets the faster one.

Usage: python -m bench.monai_side FUNCTION RUN ARGUMENT...
"""

import math
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from monai import data, inferers, transforms

from bench.monai_dice import rand_affine, training_samples
from bench.monai_unet import BOTH, Learner, make_network
from bench.pytorch_side import adopt, autocast
from bench.turns import serve, timed

type Round = Callable[[], float]


def files_in(folder: str) -> dict[str, str]:
    return {"image": f"{folder}/ct.nii.gz", "label": f"{folder}/ct_mask.nii.gz"}


def loading(manifest: Any, keys: tuple[str, ...]) -> list[Any]:
    window = manifest["plan"]["preprocessing"]["channels"][0]
    ends = [window["low"], window["high"]]
    return [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.Orientationd(keys, "RAS", labels=None),
        transforms.ScaleIntensityRanged(
            "image", *ends, *((end - window["mean"]) / window["deviation"] for end in ends), clip=True
        ),
    ]


def spacing(manifest: Any, keys: tuple[str, ...], mode: Any) -> Any:
    return transforms.Spacingd(keys, manifest["plan"]["preprocessing"]["spacing"], mode=mode, dtype=torch.float32)


def patches(manifest: Any, folder: str, source: str) -> Round:
    """In CPU seconds. It crops before it turns, which is several times faster than turning the scan. Only a crop with a
    margin fills the patch's corners, as we do. This margin is the least that any turn needs, without a zoom."""
    torch.set_num_threads(1)
    patch = manifest["plan"]["patch"]
    crop = [round(math.hypot(*patch))] * 3 if source == "margin" else patch
    turn = {"rotate_range": [0.52] * 3, "scale_range": [(-0.3, 0.4)] * 3, "padding_mode": "zeros"}
    augment = [
        transforms.EnsureTyped(BOTH, track_meta=False),
        transforms.RandSpatialCropd(BOTH, crop),
        rand_affine(patch, 1, **turn),
    ]
    pipeline = transforms.Compose([*loading(manifest, BOTH), *augment])
    samples = data.CacheDataset([files_in(folder)], pipeline, progress=False, copy_cache=False)
    data.set_track_meta(False)
    return lambda: timed(lambda: samples[0], 10, time.process_time)


def prepare(manifest: Any, folder: str, interpolation: str) -> Round:
    mode = (3 if interpolation == "cubic" else "bilinear", "nearest")
    pipeline = transforms.Compose([*loading(manifest, BOTH), spacing(manifest, BOTH, mode)])
    return lambda: timed(lambda: pipeline(files_in(folder)))


def steps(manifest: Any, layout: str, compiler: str = "") -> Round:
    learner = Learner(manifest, layout)
    batch = next(learner.batches(training_samples(manifest), 1))
    if compiler:
        learner.network.compile(options={"cpp.cxx": (compiler,)})
    return lambda: timed(lambda: learner.step(batch), 4)


def loaded_steps(manifest: Any, layout: str, workers: str) -> Round:
    learner = Learner(manifest, layout)
    batches = learner.batches(training_samples(manifest), 1000, int(workers))
    return lambda: timed(lambda: learner.step(next(batches)), 6)


def predict(manifest: Any, folder: str, layout: str) -> None:
    """Its scan is resampled linearly, which is less work than ours. The scores go back to its grid, as ours do."""
    network = make_network(manifest, layout).eval()
    scan = transforms.Compose(loading(manifest, ("image",)))({"image": files_in(folder)["image"]})
    shape, meta = scan["image"].shape[1:], dict(scan["image"].meta)
    scan = spacing(manifest, ("image",), "bilinear")(scan)
    with torch.inference_mode():
        with autocast(manifest):
            scores = inferers.sliding_window_inference(
                scan["image"].as_tensor()[None], manifest["plan"]["patch"], 1, network, 0.5, "gaussian"
            )
        mask = torch.nn.functional.interpolate(scores, shape, mode="trilinear").max(1).indices.to(torch.uint8)
    writer = transforms.SaveImage(f"{manifest['config']['output']}/monai", output_dtype=torch.uint8, resample=False)
    writer(data.MetaTensor(mask, meta=meta))


def main(function: str, run: str, *words: str) -> None:
    manifest = adopt(run)
    if function == "predict":
        predict(manifest, *words)
        return
    works: list[Callable[..., Round]] = [patches, prepare, steps, loaded_steps]
    serve(lambda: {work.__name__: work for work in works}[function](manifest, *words))


if __name__ == "__main__":
    main(*sys.argv[1:])
