"""The checks that a GPU's results are right, and survive faults."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ci.gpu import datasets
from ci.gpu.machine import Machine, Run, Skipped, require


def small_networks(machine: Machine) -> dict[str, dict[str, Any]]:
    unet = {"model.features": [8, 16, 32], "model.dropout": 0.1, "train.patch_size": [32] * 3, "train.batch_size": 2}
    transformer = datasets.pictures(machine.scratch) | {"pictures.size": 64, "train.batch_size": 4}
    return {
        "unet": datasets.scans(machine.scratch, 40) | unet | {"train.batch_dice": True},
        "vit": transformer | {"model": {"name": "vit_tiny", "blocks": [2]}},
        "swin": transformer | {"model": {"name": "swin_tiny", "width": 32, "heads": 1, "blocks": [2, 2]}},
    }


def self_test(machine: Machine) -> str:
    command: list[str | Path] = [machine.programs / "trainer", "doctor", machine.scratch, "--self-test", "--json"]
    with machine.started("self-test", command) as doctor:
        report = doctor.communicate(timeout=machine.seconds_left())[0]
    require(report, f"doctor exited {doctor.returncode}:\n{machine.log_of('self-test').read_text()}")
    findings = {finding["subject"]: finding for finding in json.loads(report)["findings"]}
    text = "".join(f"\n  {name}: {each['state']}. {each['problem'] or ''}" for name, each in findings.items())
    require(doctor.returncode == 0 and {"fp32", "repeat"} <= findings.keys(), text)
    return text


def agreement_with_the_cpu(machine: Machine) -> str:
    differences = {}
    for name, network in small_networks(machine).items():
        settings = network | {"train.steps": 5, "train.precision": "fp32", "train.optimizer": "adamw"}
        here = machine.train(f"{name}-here", settings, NVIDIA_TF32_OVERRIDE="0")
        on_cpu = machine.train(f"{name}-cpu", settings | {"device": "cpu"})
        differences[name] = here.difference_from(on_cpu)
    text = "five steps in fp32 differ by " + ", ".join(f"{each:.1e} ({name})" for name, each in differences.items())
    require(max(differences.values()) < 2e-3, text)
    return text


def agreement_at_full_size(machine: Machine) -> str:
    """cuDNN has other kernels for large patches, and ours take many more blocks."""
    side = 48 if machine.is_emulated else 128
    settings = datasets.scans(machine.scratch, side) | {
        "model.features": [16, 32],
        "train.steps": 2,
        "train.batch_size": 3,
        "train.patch_size": [side] * 3,
        "train.shards": 1,
        "train.optimizer": "sgd",
        "validation.pseudo_dice_patches": 0,
    }
    on_cpu = machine.train("large-cpu", settings | {"device": "cpu", "train.precision": "fp32"})
    difference = machine.train("large-here", settings).difference_from(on_cpu)
    text = f"two steps on patches of {side}^3 in the best precision differ from the CPU's in fp32 by {difference:.1e}"
    require(difference < 0.05, text)
    return text


def train_with_two_kills(machine: Machine, name: str, settings: dict[str, Any]) -> Run:
    run = Run(machine.scratch / name)
    with machine.started(name, machine.training_command(name, settings, "--restarts", "3")) as init:
        for share in (0.3, 0.6):
            while init.poll() is None and len(run.lines("metrics.jsonl")) < share * settings["train.steps"]:
                time.sleep(min(0.01, machine.seconds_left()))
            if init.poll() is None:
                for child in Path(f"/proc/{init.pid}/task/{init.pid}/children").read_text().split():
                    os.kill(int(child), signal.SIGKILL)
        machine.finish(name, init)
    require(len(run.events("resumed")) == 2, f"{name} did not resume twice")
    return run


def same_weights_after_kills(machine: Machine) -> str:
    networks = small_networks(machine)
    networks["unet"] |= {"train.optimizer": "muon"}
    networks["unet-fp16"] = networks["unet"] | {"train.optimizer": "sgd", "train.precision": "fp16"}
    for name, network in networks.items():
        settings = network | {"train.steps": 30 if machine.is_emulated else 200, "checkpoint.every_steps": 5}
        calm = machine.train(f"{name}-calm", settings)
        killed = train_with_two_kills(machine, f"{name}-killed", settings)
        require(killed.weights() == calm.weights(), f"{name} ends with other weights after two kills")
    return f"{', '.join(networks)} end with the same bytes after two kills"


@contextlib.contextmanager
def memory_taken(leaving: int) -> Iterator[None]:
    """This process takes it, so that it is the driver that refuses."""
    taken = torch.empty(torch.cuda.mem_get_info()[0] - leaving, dtype=torch.uint8, device="cuda:0")
    try:
        yield
    finally:
        del taken
        torch.cuda.empty_cache()


def recovery_from_out_of_memory(machine: Machine) -> str:
    side, batch = (32, 48) if machine.is_emulated else (96, 32)  # one sample fits easily, and the batch does not
    settings = datasets.scans(machine.scratch, side) | {
        "model.features": [16, 32, 64],
        "train.steps": 3,
        "train.batch_size": batch,
        "train.patch_size": [side] * 3,
        "train.shards": 1,
        "train.batch_dice": False,
    }
    with memory_taken(leaving=(800 if machine.is_emulated else 5120) << 20):
        short = machine.train("short", settings)
    sizes = [event["size"] for event in short.events("micro_batch_changed")]
    require(sizes and not short.events("step_skipped"), f"the micro-batch went through {sizes}")
    split = machine.train("split", settings | {"train.gradient_accumulation": batch // sizes[-1]})
    difference = short.difference_from(split)
    text = f"{batch} samples went in parts of {sizes[-1]}, within {difference:.1e} of a run that was split at once"
    require(difference < 2e-2, text)  # cuDNN chooses its algorithms by the free memory
    return f"{text}; the weights are {'the same' if short.weights() == split.weights() else 'not the same'}"


def a_run_to_its_dice(machine: Machine) -> str:
    words = ["--set", "device=cuda:0"]
    machine.call("demo", [*machine.under_init(), "demo", machine.scratch / "demo", *words])
    dice = Run(machine.scratch / "demo/run").document("validation/summary.json")["mean_dice"]
    require(dice > 0.85, f"the demo's mean Dice is only {dice:.3f}")
    return f"the demo's mean Dice is {dice:.3f}"


def two_ranks(machine: Machine) -> str:
    if torch.cuda.device_count() < 2:
        raise Skipped("NCCL needs two GPUs")
    settings = small_networks(machine)["unet"] | {"train.steps": 20, "train.threads": 1, "train.shards": 2}
    alone = machine.train("one-rank", settings)
    machine.call("two-ranks", machine.training_command("two-ranks", settings, "--procs", "2"))
    require(Run(machine.scratch / "two-ranks").weights() == alone.weights(), "two ranks give other weights than one")
    return "two ranks give the same bytes as one"
