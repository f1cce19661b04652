"""trainer prune."""

import fcntl
import os

from tests.rig.processes import TRAINER
from tests.rig.runs import run


def test_it_removes_what_no_run_has_used_and_nothing_else(experiment):
    experiment.settings = ["data.cache=cache"]
    cache = experiment.folder / "cache"
    experiment.run("train.steps=1")
    used = set(cache.glob("cases/*"))
    experiment.run("train.steps=1", "output=other", "data.normalization=none")
    (notes := cache / "cases/notes.safetensors").write_text("the user's own")
    for path in cache.glob("cases/*"):
        os.utime(path, (0, 0))
    experiment.run("train.steps=2")

    assert "Would remove 10 entries" in run([TRAINER, "prune", cache, "--unused-for", "30d", "--dry-run"])
    assert len(list(cache.glob("cases/*"))) == 21
    run([TRAINER, "prune", cache, "--unused-for", "30d"])
    assert set(cache.glob("cases/*")) == {*used, notes}
    limit = sum(path.stat().st_size for path in used) // 2
    run([TRAINER, "prune", cache, "--max-size", str(limit)])
    assert 0 < sum(path.stat().st_size for path in cache.glob("*/*") if path != notes) <= limit
    assert "resumed from step 2" in experiment.run("train.steps=3")


def test_it_needs_a_limit_and_a_cache(experiment):
    assert "--unused-for" in run([TRAINER, "prune", experiment.folder], 64)
    assert "is not a cache" in run([TRAINER, "prune", experiment.data, "--max-size", "1G"], 64)
    assert "such as 30d" in run([TRAINER, "prune", experiment.data, "--unused-for", "soon"], 64)


def test_a_run_outlasts_a_prune_that_keeps_emptying_its_cache(experiment):
    experiment.settings = ["train.steps=100"]
    with experiment.start() as job:
        job.wait_until(lambda: (experiment.out / "cache/cases").exists(), "the cache")
        while job.process.poll() is None:
            run([TRAINER, "prune", experiment.out, "--max-size", "1"])
        assert job.wait() == 0, job.log
    assert experiment.events("cache_rebuilt")
    experiment.run("output=undisturbed")
    assert experiment.result()[0] == (experiment.folder / "undisturbed/model.safetensors").read_bytes()


def test_an_entry_that_is_being_written_stays(experiment):
    experiment.run("train.steps=1")
    entry = next(experiment.out.glob("cache/cases/*"))
    with entry.with_name(f".{entry.name}.tmp").open("wb") as unfinished:
        fcntl.flock(unfinished, fcntl.LOCK_EX)
        unfinished.write(b"half")
        unfinished.flush()
        run([TRAINER, "prune", experiment.out, "--max-size", "1"])
        assert [str(path) for path in experiment.out.glob("cache/cases/*")] == [unfinished.name]
