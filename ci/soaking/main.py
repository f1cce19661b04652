"""Three runs take turns under seeded faults. It ends with a verdict, a JUnit file and each run's report."""

import argparse
import contextlib
import re
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from ci.soaking.driver import Driver
from ci.soaking.engines import Containers, Processes
from ci.soaking.schedule import plan, turn_length
from ci.soaking.verdict import as_junit, judge
from ci.soaking.volume import own_volume
from ci.soaking.workloads import PROFILES, write_workloads


def duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([smh])", text)) or not float(match[1]):
        raise argparse.ArgumentTypeError(f"{text} is no duration such as 90s, 60m or 72h")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2]]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("ci/soak", description=__doc__)
    parser.add_argument("--duration", type=duration, required=True, help="such as 5m or 72h")
    parser.add_argument("--profile", choices=PROFILES, default="full", help="small suits a CPU")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--gpus", help="as for docker run; by default 1 with the full profile, and none with the small")
    parser.add_argument(
        "--image", help="trainer:cuda121 with a GPU, and trainer:cpu without; `none` runs plain processes"
    )
    parser.add_argument("--output", type=Path, default=Path("build/soak"), help="gets a new folder with the results")
    parser.add_argument("--volume", type=Path, help="a file system that the soak may fill; by default it mounts one")
    return parser.parse_args()


def keep_records(volume: Path, results: Path, runs: list[str]) -> None:
    bulky = shutil.ignore_patterns("checkpoints", "cache", "*.safetensors")
    for run in (name for name in runs if (volume / name).exists()):
        shutil.copytree(volume / run, results / run, ignore=bulky)


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("ci/soak: stopped before its end, so there is no verdict."))
    profile = PROFILES[options.profile]
    gpus = options.gpus or ("1" if options.profile == "full" else "")
    options.output.mkdir(parents=True, exist_ok=True)
    results = Path(tempfile.mkdtemp(prefix=f"seed-{options.seed}-", dir=options.output)).resolve()
    results.chmod(0o755)

    with contextlib.ExitStack() as stack:
        mounted = (
            options.volume.resolve() if options.volume else stack.enter_context(own_volume(results, profile.disk_gib))
        )
        volume = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=mounted)))
        sample_seconds = min(turn_length(options.duration, len(profile.runs)) / 120, 10)
        write_workloads(volume, profile, options.seed, "cuda" if gpus else "cpu", max(sample_seconds, 0.1))
        engine = Processes(volume, results / "soak.log")
        if options.image != "none":
            flags = [f"--memory={profile.memory}", "--cap-drop=ALL", "--read-only", *[f"--gpus={gpus}"] * bool(gpus)]
            engine = Containers(volume, engine.log, options.image or f"trainer:{'cuda121' if gpus else 'cpu'}", flags)

        driver = Driver(engine, profile.hang_limit)
        stack.callback(keep_records, volume, results, list(profile.runs))  # however it ends
        driver.soak(plan(options.duration, list(profile.runs), options.seed), options.duration)
        for run in (name for name in profile.runs if (volume / name).exists()):
            driver.evidence.read_run(volume / run)
            engine.start("report", run)
            if engine.exit_code(600) != 0 or not (volume / run / "report.html").exists():
                driver.evidence.mishaps.append(f"{run}: has no report")

    verdict = judge(driver.evidence, profile.fault_cost)
    seconds = driver.evidence.ended - driver.evidence.began
    failed = any(result.failures for result in verdict)
    lines = [
        f"{'FAILED' if each.failures else 'passed'}  {each.name}: {'; '.join(each.failures) or each.figures}"
        for each in verdict
    ]
    lines.append(f"The soak {'FAILED' if failed else 'passed'} after {seconds / 60:.1f} minutes.")
    (results / "verdict.txt").write_text("\n".join([*lines, ""]))
    (results / "junit.xml").write_bytes(as_junit(verdict, seconds))
    print(*lines, f"The results are in {results}.", sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
