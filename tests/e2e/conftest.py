import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig.processes import ROOT
from tests.rig.runs import Experiment, run
from tests.rig.s3 import new_remote, s3_server
from tests.rig.scans import write_dataset


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """An undisturbed run. Tests only read it."""
    experiment = Experiment(tmp_path_factory.mktemp("reference"))
    write_dataset(experiment.data)
    experiment.run()
    return experiment


@pytest.fixture
def experiment(tmp_path, reference):
    experiment = Experiment(tmp_path)
    shutil.copytree(reference.data, experiment.data)
    return experiment


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def remote(server, experiment):
    with new_remote(server) as remote:
        experiment.settings = [f"remote={remote.address}", "guards.lease_deadline=2s"]
        yield remote


@pytest.fixture
def mount_tmpfs():
    mounted = []

    def mount(path, size):
        path.mkdir()
        if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path], check=False).returncode:
            pytest.skip("a small file system needs the right to mount")
        mounted.append(path)

    yield mount
    for path in mounted:
        subprocess.run(["umount", "--lazy", path], check=True)


def compile_library(name, library, *flags):
    toolchain = Path(subprocess.check_output([ROOT / "toolchain/prefix", "cpu"], text=True).strip())
    compiler = toolchain / "bin/x86_64-conda-linux-gnu-g++"
    run([compiler, "-shared", "-fPIC", *flags, Path(__file__).with_name(name), "-o", library])
    return library


@pytest.fixture(scope="session")
def stand_in_mount(tmp_path_factory):
    return compile_library("mount_stand_in.cpp", tmp_path_factory.mktemp("mount") / "mount.so")


@pytest.fixture(scope="session")
def stand_in_driver(tmp_path_factory):
    """The environment in which NVML is nvml_stand_in.cpp."""
    folder = tmp_path_factory.mktemp("driver")
    compile_library("nvml_stand_in.cpp", folder / "libnvidia-ml.so.1", f"-I{sys.prefix}/targets/x86_64-linux/include")
    return {**os.environ, "LD_LIBRARY_PATH": str(folder)}
