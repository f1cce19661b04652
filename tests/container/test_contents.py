"""What the image holds, and what it must not."""

import json
import re
import subprocess

import pytest

from tests.container.conftest import FLAVOR, IMAGE
from tests.rig.processes import ROOT
from tests.rig.runs import run

LIB = "/opt/trainer/lib"


def shell(script, *options, image=IMAGE):
    return run(["docker", "run", "--rm", "--network", "none", "--entrypoint", "bash", *options, image, "-c", script])


def opened():
    return shell("cat /opt/trainer/share/opened-at-run-time.txt").split()


def test_there_is_no_compiler_python_gui_library_or_package_cache():
    files = shell("find / -xdev ! -type d").splitlines()
    unwanted = (
        r"/(gcc|g\+\+|cc1\w*|nvcc|python[\d.]*)$|/lib(python|X11|xcb|GL|EGL|Qt|gtk|wayland)[^/]*\.so|\.(deb|conda|a)$"
    )
    assert f"{LIB}/libtorch_cpu.so" in files
    assert [file for file in files if re.search(unwanted, file) or file.startswith("/var/lib/apt/lists/")] == []


def test_every_library_is_linked_or_opened_at_run_time():
    listing = shell(f"cd {LIB}; LD_LIBRARY_PATH={LIB} ldd ../bin/trainer {' '.join(opened())} | grep -v : || true")
    assert "not found" not in listing
    used = shell(f"cd {LIB}; readlink -f {' '.join([*re.findall(r'=> (\S+)', listing), *opened()])}").split()
    assert set(shell(f"find {LIB} -type f").split()) <= set(used)


def test_each_library_that_is_opened_at_run_time_loads():
    names = opened()
    assert "libmkl_avx2.so.2" in names and (FLAVOR == "cpu") != ("libcudnn_engines_precompiled.so.9" in names)
    for name in names:
        output = shell(f"LD_LIBRARY_PATH={LIB} LD_PRELOAD={name} trainer --version")
        assert re.fullmatch(rf"trainer \S+ \({FLAVOR}, .*\)\n", output), name


def test_every_library_has_its_package_and_licence():
    rows = [line.split("\t") for line in shell("cat /opt/trainer/share/packages.tsv").splitlines()[1:]]
    assert all(licence for _, _, licence, _ in rows)
    stems = {name.split(".so")[0] for row in rows for name in row[3].split()}
    unlisted = {
        name for name in shell(f"find {LIB} -type f -printf '%f '").split() if name.split(".so")[0] not in stems
    }
    assert unlisted <= {
        "libblas.so.3",
        "libcblas.so.3",
        "liblapack.so.3",
        "libgomp.so.1",
    }  # other names of listed files
    assert "Redistribution" in shell("cat /opt/trainer/share/licenses/libtorch/LICENSE")


def test_labels_and_health_check():
    (config,) = (image["Config"] for image in json.loads(run(["docker", "inspect", IMAGE])))
    labels = {key.removeprefix("org.opencontainers.image."): value for key, value in config["Labels"].items()}
    assert shell("trainer --version").startswith(f"trainer {labels['version']} ")
    assert re.match("[0-9a-f]{40}", labels["revision"]) and labels["base.name"]
    assert config["Healthcheck"]["Test"] == ["CMD", "trainer", "status", "--health"]


@pytest.mark.skipif(FLAVOR != "cpu", reason="docs/images.md gives the others' sizes")
def test_the_cpu_image_is_under_a_gigabyte():
    assert int(shell("du -sbx / | cut -f1")) < 10**9


def test_a_library_of_the_base_replaces_ours_only_if_it_has_the_symbols(tmp_path):
    def library(path, *functions):
        path.parent.mkdir(parents=True, exist_ok=True)
        source = "".join(f"void {name}(void) {{}}" for name in functions)
        subprocess.run(
            [*compiler, "-shared", f"-Wl,-soname,{path.name}", "-o", path], input=source.encode(), check=True
        )
        return path

    prefix = run([ROOT / "toolchain/prefix", "cpu"]).strip()
    compiler = [f"{prefix}/bin/x86_64-conda-linux-gnu-gcc", "-specs=builtin.specs", "-xc", "-", "-xnone"]
    package = tmp_path / "package"
    ours = [library(package / "lib/libcublas.so.99", "gemm"), library(package / "lib/libnccl.so.99", "sum", "split")]
    library(tmp_path / "base/libcublas.so.99", "gemm")
    library(tmp_path / "base/libnccl.so.99", "sum")
    (package / "bin").mkdir()
    (package / "share").mkdir()
    (package / "share/opened-at-run-time.txt").touch()
    program = b"void gemm(void), split(void); int main(void) { gemm(); split(); }"
    subprocess.run(
        [*compiler, *ours, "-Wl,-rpath,$ORIGIN/../lib", "-o", package / "bin/trainer"], input=program, check=True
    )

    mounts = ["-v", f"{tmp_path}:/test", "-v", f"{ROOT}/docker/fit-to-base:/fit:ro"]
    output = shell("cp /test/base/* /usr/lib && ldconfig && /fit /test/package && /test/package/bin/trainer", *mounts)
    assert [path.exists() for path in ours] == [False, True] and "undefined symbol: split" in output
