"""The checks of ci/gpu-check. It uses only the standard library, since it runs wherever there is a GPU.

Usage: gpu_check.py PROBE cuda|cpu
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
MODEL = "model.safetensors"


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def require(condition: object, failure: str) -> None:
    if not condition:
        raise Failed(failure)


def lines_of(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (path.read_text() if path.exists() else "").split("\n")[:-1]]


class Checks:
    def __init__(self, probe: str, device: str, folder: Path) -> None:
        self.probe = probe
        self.device = device
        self.folder = folder
        self.on_gpu = device != "cpu"
        self.precision = "fp32"  # until a_first_step has found the best

    def start(self, name: str, *settings: str, **variables: str) -> "subprocess.Popen[str]":
        command = [self.probe, str(self.folder / name), f"device={self.device}", *settings]
        with (self.folder / f"{name}.log").open("a") as log:
            return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=os.environ | variables)

    def finish(self, name: str, process: "subprocess.Popen[str]") -> Any:
        try:
            output = process.communicate(timeout=600)[0]
        except subprocess.TimeoutExpired:
            process.kill()
            output = process.communicate()[0]
        log = (self.folder / f"{name}.log").read_text()
        require(process.returncode == 0, f"{name}: exit {process.returncode}\n{log[-3000:]}")
        return json.loads(output or "null")

    def run(self, name: str, *settings: str, **variables: str) -> Any:
        return self.finish(name, self.start(name, *settings, **variables))

    def same_weights(self, first: str, second: str) -> bool:
        return (self.folder / first / MODEL).read_bytes() == (self.folder / second / MODEL).read_bytes()

    def events(self, name: str, kind: str) -> list[dict[str, Any]]:
        return [event for event in lines_of(self.folder / name / "events.jsonl") if event["event"] == kind]

    def worst_difference(self, first: str, second: str) -> float:
        """Of the loss and the gradient's norm, over all steps."""
        ours, theirs = (lines_of(self.folder / name / "metrics.jsonl") for name in (first, second))
        pairs = [(a[key], b[key]) for a, b in zip(ours, theirs, strict=True) for key in ("loss", "gradient_norm")]
        return float(max(abs(a / b - 1) for a, b in pairs))

    def a_first_step(self) -> str:
        facts = self.run("first", "steps=1")
        self.precision = facts["best_precision"]
        return "LibTorch {libtorch} on {hardware}, best in {best_precision}".format(**facts)

    def agreement_with_the_cpu(self) -> str:
        worst = 0.0
        for model, optimizer in (("unet", "sgd"), ("vit_tiny", "adamw"), ("swin_tiny", "adamw")):
            settings = [f"model={model}", f"optimizer={optimizer}"]
            self.run(f"{model}-here", *settings, NVIDIA_TF32_OVERRIDE="0")
            self.run(f"{model}-cpu", *settings, "device=cpu")
            worst = max(worst, self.worst_difference(f"{model}-here", f"{model}-cpu"))
            require(worst < 2e-3, f"{model}: five steps in fp32 differ by {worst:.1e}")
        return f"five steps of U-Net, ViT and Swin in fp32 differ by at most {worst:.1e}"

    def same_weights_after_a_kill(self) -> str:
        halves = (self.precision, "fp16" if self.on_gpu else "fp32")
        for number, (model, precision) in enumerate(
            [(m, halves[0]) for m in ("unet", "vit_tiny", "swin_tiny")] + [("unet", halves[1])]
        ):
            settings = [
                f"model={model}",
                f"precision={precision}",
                f"steps={300 if self.on_gpu else 60}",
                "accumulate=2",
            ]
            calm, killed = f"calm-{number}", f"killed-{number}"
            self.run(calm, *settings)
            with self.start(killed, *settings) as process:
                while process.poll() is None and not list((self.folder / killed).glob("checkpoints/step-*")):
                    time.sleep(0.005)
                process.kill()
            require(not (self.folder / killed / MODEL).exists(), f"{model}: it finished before the kill")
            self.run(killed, *settings)
            require(self.events(killed, "resumed"), f"{model}: it did not resume")
            require(self.same_weights(calm, killed), f"{model} in {precision}: the weights differ")
        return f"U-Net, ViT and Swin in {halves[0]}, and U-Net in {halves[1]}"

    def recovery_from_out_of_memory(self) -> str:
        # Sixteen samples need several times the limit, and one a fraction of it.
        size = ["side=96", "features=16", "limit=4g"] if self.on_gpu else ["side=32", "limit=100m"]
        self.run("short", *size, "batch=16", "steps=3")
        sizes = [event["size"] for event in self.events("short", "micro_batch_changed")]
        require(sizes and not self.events("short", "step_skipped"), f"the micro-batch went through {sizes}")
        self.run("split", *size[:-1], "batch=16", "steps=3", f"accumulate={16 // sizes[-1]}")
        difference = self.worst_difference("short", "split")
        require(difference < 2e-3, f"the steps differ by {difference:.1e} from those of a run that was split at once")
        same = self.same_weights("short", "split")
        return f"16 samples went in parts of {sizes[-1]}; the same weights as if split at once: {same}"

    def one_host_sync(self) -> str:
        if not self.on_gpu:
            raise Skipped("a CPU has nothing to wait for")
        for model in ("unet", "vit_tiny", "swin_tiny"):
            syncs = self.run(f"syncs-{model}", f"model={model}", f"precision={self.precision}", "time=1")["host_syncs"]
            require(syncs == 1, f"a step of {model} waits {syncs} times")
        return "in a step of U-Net, ViT and Swin"

    def two_ranks(self) -> str:
        if self.run("one-rank", "batch=4")["gpus"] < 2 and self.on_gpu:
            raise Skipped("NCCL needs two GPUs")
        for name in ("two-ranks", "two-ranks-again"):
            with socket.create_server(("127.0.0.1", 0)) as probe:
                place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
            ranks = [
                self.start(name, "batch=4", RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", **place)
                for rank in "01"
            ]
            for process in ranks:
                self.finish(name, process)
        difference = self.worst_difference("two-ranks", "one-rank")
        require(difference < 2e-3, f"two ranks differ from one by {difference:.1e}")
        require(self.same_weights("two-ranks", "two-ranks-again"), "two runs of two ranks differ")
        return f"repeatable, and within {difference:.1e} of one rank"

    def step_time_beside_pytorch(self) -> str:
        (side, features), precision = (128, 32) if self.on_gpu else (32, 8), self.precision
        settings = [f"side={side}", f"features={features}", f"precision={precision}", "dropout=0", "deep=0", "steps=20"]
        rows = []
        for exact in "10":
            ours = statistics.median(self.run("time", *settings, "time=1", f"deterministic={exact}")["seconds"])
            command = [
                sys.executable,
                str(ROOT / "bench/pytorch_step.py"),
                self.device,
                str(side),
                str(features),
                precision,
                exact,
            ]
            peer = subprocess.run(command, capture_output=True, text=True, check=False)
            if peer.returncode != 0:
                raise Skipped(
                    f"ours takes {ours * 1e3:.1f} ms, but PyTorch does not run: {peer.stderr.splitlines()[-1]}"
                )
            theirs = float(peer.stdout)
            mode = "deterministic" if exact == "1" else "fastest"
            rows.append(f"{mode} {ours * 1e3:.1f} ms, {ours / theirs:.2f} of PyTorch's time")
        return f"2 patches of {side}^3 in {precision}: {'; '.join(rows)}"


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        checks = Checks(sys.argv[1], sys.argv[2], Path(folder))
        everything: list[Callable[[], str]] = [
            checks.a_first_step,
            checks.agreement_with_the_cpu,
            checks.same_weights_after_a_kill,
            checks.recovery_from_out_of_memory,
            checks.one_host_sync,
            checks.two_ranks,
            checks.step_time_beside_pytorch,
        ]
        failures = 0
        for check in everything:
            name = check.__name__.replace("_", " ")
            try:
                print(f"passed   {name}: {check()}", flush=True)
            except Skipped as reason:
                print(f"SKIPPED  {name}: {reason}", flush=True)
            except Failed as failure:
                failures += 1
                print(f"FAILED   {name}: {failure}", flush=True)
    if not checks.on_gpu:
        print("This was a rehearsal on the CPU. It says nothing about a GPU.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
