"""Our event files in TensorBoard's own reader."""

import signal

import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from tests.rig.runs import Experiment
from tests.rig.scans import write_dataset


def test_no_step_is_doubled_or_lost_by_kills_and_stops(tmp_path):
    experiment = Experiment(tmp_path)
    write_dataset(experiment.data)
    experiment.settings = ["validation.every_steps=50", "checkpoint.every_steps=50"]
    for step, number in ((20, signal.SIGKILL), (70, signal.SIGKILL), (110, signal.SIGTERM), (170, signal.SIGKILL)):
        with experiment.start() as job:
            job.wait_until(lambda step=step: experiment.step() >= step, f"step {step}")
            job.signal(number)
            job.wait()
    experiment.run()
    assert sum(event["replays"] for event in experiment.events("resumed")) > 0

    board = event_accumulator.EventAccumulator(str(experiment.out / "tensorboard")).Reload()
    metrics = experiment.lines("metrics.jsonl")
    assert [point.step for point in board.Scalars("train/loss")] == list(range(1, 201))
    assert [point.value for point in board.Scalars("train/loss")] == pytest.approx([line["loss"] for line in metrics])
    assert [point.step for point in board.Scalars("validation/dice/dark")] == [50, 100, 150, 200]
    assert [point.step for point in board.Scalars("pseudo_dice/dark")] == [50, 100, 150, 200]
    assert board.Scalars("validation/mean_dice")[-1].value == pytest.approx(experiment.summary()["mean_dice"])

    served = plugin_event_accumulator.EventAccumulator(str(experiment.out / "tensorboard")).Reload()
    assert [point.step for point in served.Tensors("seconds/computing")] == list(range(1, 201))
