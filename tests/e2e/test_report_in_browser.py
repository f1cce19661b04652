"""The report as Chromium lays it out. The browser resolves no host name, and opens only local files."""

import html
import json
import re
import shutil
import subprocess

import pytest

from tests.rig.images_2d import classifying, write_class_folders
from tests.rig.processes import TRAINER
from tests.rig.runs import run

pytestmark = pytest.mark.skipif(
    not shutil.which("chromium"), reason="it needs Chromium; see ci/install-system-packages"
)

# The report allows no script, so a page around it does the measuring.
FRAME = """<iframe src="report.html" width="WIDTH" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document;
  const all = (selector, within = page) => [...within.querySelectorAll(selector)];
  const isWithin = (mark, chart) => {
    const [a, b] = [mark, chart].map(each => each.getBoundingClientRect());
    return a.left >= b.left - 1 && a.right <= b.right + 1 && a.top >= b.top - 1 && a.bottom <= b.bottom + 1;
  };
  document.querySelector("pre").textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    clipped: all("svg").flatMap(chart => all("text, circle, polyline", chart)
      .filter(mark => !isWithin(mark, chart))).length,
    images: all("img").map(image => image.naturalWidth),
    sections: Object.fromEntries(all("section").map(section => [section.querySelector("h2").textContent, {
      colours: [...new Set(all("polyline", section).map(line => frames[0].getComputedStyle(line).stroke))],
      dots: all("circle", section).length,
      rows: all("tr", section).map(row => [...row.cells].map(cell => cell.innerText)),
    }])),
  });
};
</script>"""


def shown(folder, *runs, width=1200):
    run([TRAINER, "report", *runs, "--output", folder / "report.html"])
    (folder / "frame.html").write_text(FRAME.replace("WIDTH", str(width)))
    offline = [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-pings",
        "--no-proxy-server",
    ]
    local = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--allow-file-access-from-files",
        f"--user-data-dir={folder / 'profile'}",
    ]
    page = subprocess.check_output(
        ["chromium", *offline, *local, "--dump-dom", (folder / "frame.html").as_uri()], text=True
    )
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", page, re.DOTALL)[1]))
    assert (seen["overflow"], seen["clipped"]) == (0, 0)
    return seen


@pytest.mark.parametrize("width", [400, 1200])
def test_a_segmentation_run_has_its_classes_cases_and_overlays(reference, tmp_path, width):
    seen = shown(tmp_path, reference.out, width=width)
    assert len(seen["sections"]["Pseudo-Dice of each class"]["colours"]) == 2
    assert seen["sections"]["Dice over the validation cases"]["dots"] == 4
    assert len(seen["images"]) == 2 and min(seen["images"]) > 100


def test_a_classifier_has_the_confusion_matrix_of_its_predictions(tmp_path):
    experiment = classifying(tmp_path)
    write_class_folders(experiment.data)
    experiment.run("train.steps=5")
    rows = shown(tmp_path, experiment.out)["sections"]["Confusion matrix"]["rows"]
    counts = [[int(cell) for cell in row[1:]] for row in rows[1:]]
    summary = experiment.summary()
    assert {row[0]: sum(own) for row, own in zip(rows[1:], counts, strict=True)} == {
        name: each["pictures"] for name, each in summary["classes"].items()
    }
    assert sum(own[i] for i, own in enumerate(counts)) / summary["pictures"] == pytest.approx(summary["top1"])


def test_runs_stand_side_by_side(experiment, reference, tmp_path):
    experiment.run("train.steps=60", "seed=5")
    sections = shown(tmp_path, reference.out, experiment.out)["sections"]
    assert len(sections["Loss"]["colours"]) == len(sections["Mean pseudo-Dice"]["colours"]) == 2
    assert ["mean_dice", *(f"{each.summary()['mean_dice']:.4f}" for each in (reference, experiment))] in sections[
        "Results"
    ]["rows"]
    assert ["seed", "0", "5"] in sections["Config keys that differ"]["rows"]
