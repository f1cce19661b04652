"""Runs the checks in order of importance, and records each result at once, since the machine may be taken away."""

import argparse
import json
import subprocess
import sys
import tarfile
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import torch

from ci.gpu import correctness, speed
from ci.gpu.machine import ROOT, Failed, Machine, Skipped

CHECKS: dict[str, Callable[[Machine], str]] = {
    "self-test": correctness.self_test,
    "agreement": correctness.agreement_with_the_cpu,
    "large-patches": correctness.agreement_at_full_size,
    "kills": correctness.same_weights_after_kills,
    "out-of-memory": correctness.recovery_from_out_of_memory,
    "dice": correctness.a_run_to_its_dice,
    "step": speed.step_time,
    "two-ranks": correctness.two_ranks,
    "loader": speed.loader_throughput,
    "prediction": speed.prediction_time,
    "compiled-step": speed.step_time_beside_compiled_pytorch,
}
ONLY_REPORTED = ("loader", "prediction", "compiled-step")


def unpack_package(folder: Path) -> Path:
    packages = list(ROOT.glob("dist/trainer-*-wheel.tar.xz"))
    if len(packages) != 1:
        sys.exit("ci/gpu-check: dist/ must hold one package of the flavor wheel. Run make package FLAVOR=wheel.")
    with tarfile.open(packages[0]) as archive:
        archive.extractall(folder, filter="tar")
    (programs,) = folder.glob("*/bin")
    if subprocess.run([programs / "use-pytorch", sys.executable], check=False).returncode != 0:
        sys.exit(1)
    return programs


def outcome_of(check: Callable[[Machine], str], machine: Machine) -> tuple[str, str]:
    try:
        machine.seconds_left()
        return "passed", check(machine)
    except Skipped as reason:
        return "SKIPPED", str(reason)
    except subprocess.TimeoutExpired:
        return "NO TIME", "name this check alone, or raise --minutes"
    except Failed as failure:
        return "FAILED", str(failure)
    except Exception:  # the later checks are still worth their time
        return "FAILED", traceback.format_exc()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ci/gpu-check")
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"some of {', '.join(CHECKS)}; all by default")
    parser.add_argument("--minutes", type=float, default=8, help="end within this time (default: 8)")
    parser.add_argument(
        "--output", type=Path, default=ROOT / "build/gpu-check", help="for results, a log and a profile"
    )
    arguments = parser.parse_args()
    for name in set(arguments.checks) - set(CHECKS):
        parser.error(f"there is no check {name}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.minutes * 60 - 20  # which leaves time to start and to clean up
    if not torch.cuda.is_available():
        print("ci/gpu-check: FAILED, since PyTorch finds no GPU here. Nothing was checked.", file=sys.stderr)
        return 69
    device = torch.cuda.get_device_name(0)
    output = arguments.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    (output / "programs.log").write_text("")
    has_failed = False
    with tempfile.TemporaryDirectory() as folder, (output / "results.jsonl").open("w") as results:
        programs = unpack_package(Path(folder, "package"))
        machine = Machine(programs, Path(folder), output, deadline, is_emulated=device == "Emulated GPU")
        for name in arguments.checks or CHECKS:
            start = time.monotonic()
            outcome, text = outcome_of(CHECKS[name], machine)
            seconds = round(time.monotonic() - start)
            has_failed |= outcome == "FAILED" or (outcome == "NO TIME" and name not in ONLY_REPORTED)
            result = {"check": name, "outcome": outcome, "device": device, "seconds": seconds, "text": text}
            print(json.dumps(result), file=results, flush=True)
            print(f"{outcome:8} {name} ({seconds} s): {text}", flush=True)
    if machine.is_emulated:
        print("This was a rehearsal on an emulated GPU, at small sizes. Its times say nothing about a real one.")
    return 1 if has_failed else 0


if __name__ == "__main__":
    sys.exit(main())
