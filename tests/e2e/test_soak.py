"""That each check of ci/soak can fail. .ci/run has the soak that passes."""

import dataclasses
import os
import sys
from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest

from ci.soaking.driver import Driver
from ci.soaking.engines import Processes
from ci.soaking.evidence import Evidence, Recovery
from ci.soaking.schedule import FAULTS, Act, plan
from ci.soaking.verdict import as_junit, judge
from tests.rig.processes import BIN, send

HOUR = 3600


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def calm_hour():
    """Steps of a second, but for one kill that costs a minute, and one step that was frozen for ten."""
    steps = [{"ended": end, "waiting": 0.25, "computing": 0.75} for end in (*range(61, 1001), *range(1602, HOUR + 1))]
    return Evidence(
        ended=HOUR,
        faults=["kill", "freeze"],
        pauses=[(1000.5, 1600.5)],
        recoveries=[Recovery("a", "kill", 50, 50, 2)],
        events={"a": [{"event": "launched", "time": stamp(0)}, {"event": "paused", "time": stamp(1600.6)}]},
        timings={"a": [*steps, {"ended": 1601, "waiting": 0, "computing": 601}]},
        samples={
            "a": [
                {"time": stamp(t), "step": t, "memory": 1e6 * min(t, 900), "descriptors": 9} for t in range(0, HOUR, 10)
            ]
        },
    )


def failing(evidence):
    return [result.name for result in judge(evidence, fault_cost=108) if result.failures]


def test_a_calm_hour_passes_against_a_bar_of_97_percent():
    assert failing(calm_hour()) == []
    assert judge(calm_hour(), 108)[-1].figures.startswith("98.0% in 2940 steps; the bar is 97.0%")


def leak(key, each):
    def spoil(evidence):
        for number, sample in enumerate(evidence.samples["a"]):
            sample[key] += number * each

    return spoil


@pytest.mark.parametrize(
    ("spoil", "checks"),
    [
        (lambda e: e.events["a"].pop(), ["all carried out"]),
        (lambda e: e.mishaps.append("docker kill failed"), ["all carried out"]),
        (lambda e: e.events["a"].append({"event": "hang"}), ["no hang"]),
        (lambda e: e.events["a"].append({"event": "failed"}), ["no exit but those injected"]),
        (lambda e: e.events["a"].append({"event": "checkpoint_damaged"}), ["no lost checkpoint"]),
        (lambda e: e.recoveries.append(Recovery("a", "stop", 77, 50, 2)), ["no lost checkpoint"]),
        (lambda e: e.recoveries.clear(), ["no lost checkpoint"]),
        (leak("memory", 3e5), ["no growth of memory"]),
        (leak("descriptors", 0.04), ["no growth of descriptors"]),
        (lambda e: e.samples["a"].clear(), ["no growth of memory", "no growth of descriptors"]),
        (lambda e: e.timings.update(a=e.timings["a"][40:]), ["goodput"]),
    ],
)
def test_each_fault_in_the_evidence_fails_its_check(spoil, checks):
    spoil(evidence := calm_hour())
    assert failing(evidence) == checks
    suite = ElementTree.fromstring(as_junit(judge(evidence, 108), HOUR))
    assert [case.get("name") for case in suite if case.find("failure") is not None] == checks


def test_72_hours_have_turns_of_two_a_fault_each_hour_and_five_frozen_minutes():
    acts = plan(72 * HOUR, ["vit", "swin", "unet"], 1)
    assert [act.time for act in acts if act.kind == "turn"] == [2 * HOUR * turn for turn in range(36)]
    assert sum(act.kind in FAULTS for act in acts) == 72
    assert [(round(act.time), act.seconds) for act in acts if act.kind == "freeze"] == [(48 * HOUR, 300)]
    assert acts == plan(72 * HOUR, ["vit", "swin", "unet"], 1) != plan(72 * HOUR, ["vit", "swin", "unet"], 2)
    assert {act.kind for act in plan(180, ["vit", "swin", "unet"], 1)} == {*FAULTS, "freeze", "turn"}


@pytest.fixture
def drive(experiment, monkeypatch):
    """A real trainer, under the given stand-in for the init."""
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    experiment.config.rename(experiment.folder / "out.yaml")

    def drive(init, *acts, hang_limit=60, seconds=0):
        class Engine(Processes):
            def command(self, *arguments):
                return [*init, "trainer", *arguments, "--set", "train.steps=1000000"]

        driver = Driver(Engine(experiment.folder, experiment.folder / "log"), hang_limit)
        driver.soak([Act(0, "turn", "out"), *acts], seconds)
        return dataclasses.replace(
            calm_hour(),
            stalls=driver.evidence.stalls,
            orphans=driver.evidence.orphans,
            recoveries=driver.evidence.recoveries,
        )

    return drive


def test_an_init_that_leaves_a_process_behind_fails(drive):
    careless = """
import signal, subprocess, sys
child = subprocess.Popen(["sh", "-c", 'sleep 100 & exec "$@"', "sh", *sys.argv[1:]])
signal.signal(signal.SIGTERM, lambda *_: child.terminate())
sys.exit(child.wait())
"""
    evidence = drive([sys.executable, "-c", careless])
    (orphan,) = evidence.orphans
    send(int(orphan.removeprefix("sleep (").removesuffix(")")), 9)
    assert "no orphan" in failing(evidence)


def test_a_run_that_takes_no_step_fails(drive):
    assert "no hang" in failing(drive(["trainer-init", "--", "sh", "-c", "exec sleep 100"], hang_limit=1))


def test_a_run_that_loses_its_checkpoints_fails(drive):
    forgetful = ["trainer-init", "--", "sh", "-c", 'rm -rf out/checkpoints; exec "$@"', "sh"]
    (lost,) = (result.failures for result in judge(drive(forgetful, Act(0, "stop")), 108) if result.failures)
    assert "after a stop it resumed from step 0" in lost[0]
