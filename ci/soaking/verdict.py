"""The checks of a soak, as functions of its evidence."""

import statistics
from dataclasses import dataclass
from xml.etree import ElementTree

from ci.soaking.evidence import Evidence, Record, time_of

BEST_BAR = 0.97
MIB = 1 << 20
LEAST_SAMPLES = 12  # of a process, to judge its growth


@dataclass(frozen=True)
class Result:
    name: str
    failures: list[str]
    figures: str


def events_named(evidence: Evidence, *names: str) -> list[str]:
    found = [(run, event) for run, events in evidence.events.items() for event in events if event["event"] in names]
    return [f"{run}: {event['event']}: {event.get('cause', '')}" for run, event in found]


def no_hang(evidence: Evidence) -> Result:
    times = [each.seconds for each in evidence.recoveries if each.fault != "turn"] or [0]
    figures = f"from a fault to the next step: median {statistics.median(times):.1f} s, at most {max(times):.1f} s"
    return Result("no hang", evidence.stalls + events_named(evidence, "hang"), figures)


def no_other_exit(evidence: Evidence) -> Result:
    return Result("no exit but those injected", evidence.surprises + events_named(evidence, "failed"), "none")


def all_carried_out(evidence: Evidence) -> Result:
    """A fault that missed proves nothing. The trainer notices a pause of over two seconds."""
    noticed = [time_of(event) for events in evidence.events.values() for event in events if event["event"] == "paused"]
    missed = [
        f"no trainer noticed the pause at {first - evidence.began:.0f} s"
        for first, last in evidence.pauses
        if last - first > 3 and not any(first < time < last + 10 for time in noticed)
    ]
    kinds = ", ".join(f"{kind} {evidence.faults.count(kind)}" for kind in sorted(set(evidence.faults)))
    return Result("all carried out", evidence.mishaps + missed, f"faults: {kinds}")


def no_orphan(evidence: Evidence) -> Result:
    return Result("no orphan", evidence.orphans, f"{len(evidence.recoveries)} processes ended")


def no_lost_checkpoint(evidence: Evidence) -> Result:
    lost = [
        f"{each.run}: after a {each.fault} it resumed from step {each.resumed}, not {each.owed}"
        for each in evidence.recoveries
        if each.resumed < each.owed
    ]
    resumes = sum(each.owed > 0 for each in evidence.recoveries)
    lost += events_named(evidence, "checkpoint_damaged") + ["nothing was ever resumed"] * (resumes == 0)
    return Result(
        "no lost checkpoint", lost, f"{resumes} resumes, {len(events_named(evidence, 'checkpoint'))} checkpoints"
    )


def lives_of(evidence: Evidence, run: str) -> list[list[Record]]:
    """The samples that each process took while it trained, if there are enough."""
    launches = [time_of(event) for event in evidence.events[run] if event["event"] == "launched"]
    training = [(time_of(sample), sample) for sample in evidence.samples[run] if sample["step"] is not None]
    spans = zip(launches, [*launches[1:], float("inf")], strict=False)
    lives = [[sample for time, sample in training if start <= time < end] for start, end in spans]
    return [life for life in lives if len(life) >= LEAST_SAMPLES]


def no_growth(evidence: Evidence, key: str, share: float, slack: float, unit: tuple[int, str]) -> Result:
    """A process's first third is its warm-up. The lower quartile of its last is compared with that of its second,
    since a checkpoint or a validation in flight adds to a sample, and a leak lifts them all."""
    failures, growths = [], []
    for run in evidence.samples:
        if not (lives := lives_of(evidence, run)):
            failures.append(f"{run}: no process lived long enough to tell")
        for life in lives:
            third = len(life) // 3
            before, after = (
                statistics.quantiles(each[key] for each in part)[0] for part in (life[third:-third], life[-third:])
            )
            growths.append((after - before) / unit[0])
            if after - before > max(share * before, slack):
                failures.append(
                    f"{run}: from {before / unit[0]:.0f} to {after / unit[0]:.0f}{unit[1]}, by step {life[-1]['step']}"
                )
    return Result(
        f"no growth of {key}", failures, f"at most {max(growths, default=0):+.1f}{unit[1]} in {len(growths)} processes"
    )


def goodput(evidence: Evidence, fault_cost: float) -> Result:
    def unpaused(start: float, end: float) -> float:
        return end - start - sum(max(min(end, last) - max(start, first), 0) for first, last in evidence.pauses)

    steps = [line for lines in evidence.timings.values() for line in lines]
    kept = sum(unpaused(line["ended"] - line["waiting"] - line["computing"], line["ended"]) for line in steps)
    share = kept / unpaused(evidence.began, evidence.ended)
    faults = sum(kind != "freeze" for kind in evidence.faults)
    bar = min(1 - faults * fault_cost / (evidence.ended - evidence.began), BEST_BAR)
    figures = f"{share:.1%} in {len(steps)} steps; the bar is {bar:.1%}, for {faults} faults at {fault_cost:.0f} s each"
    failures = [figures] * (share < bar) + ["the soak is too short for its faults to leave a bar"] * (bar <= 0)
    return Result("goodput", failures, figures)


def judge(evidence: Evidence, fault_cost: float) -> list[Result]:
    return [
        all_carried_out(evidence),
        no_hang(evidence),
        no_other_exit(evidence),
        no_orphan(evidence),
        no_lost_checkpoint(evidence),
        no_growth(evidence, "memory", 0.03, 16 * MIB, (MIB, " MiB")),
        no_growth(evidence, "descriptors", 0, 3, (1, "")),
        goodput(evidence, fault_cost),
    ]


def as_junit(results: list[Result], seconds: float) -> bytes:
    failed = sum(bool(result.failures) for result in results)
    suite = ElementTree.Element(
        "testsuite", name="soak", tests=str(len(results)), failures=str(failed), time=f"{seconds:.0f}"
    )
    for result in results:
        case = ElementTree.SubElement(suite, "testcase", classname="soak", name=result.name)
        if result.failures:
            ElementTree.SubElement(case, "failure", message=result.failures[0]).text = "\n".join(result.failures)
        ElementTree.SubElement(case, "system-out").text = result.figures
    return bytes(ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True))
