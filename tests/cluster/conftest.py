"""A real Slurm of one node, which the tests start on loopback. `ci/full cluster` runs them."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.rig.processes import BIN, Job, wait_for
from tests.rig.ranks import free_port
from tests.rig.runs import Experiment, run
from tests.rig.scans import write_dataset

SLURM_CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs={cpus} RealMemory=64000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@pytest.fixture(scope="session")
def slurm():
    """While it lasts, Slurm's commands reach this cluster alone, and the programs are on the PATH."""
    if os.geteuid() != 0 or not shutil.which("slurmd"):
        pytest.skip("it needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        patch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
        # The daemons listen on the address that the host's name has.
        host = socket.gethostname().split(".")[0]
        if not socket.gethostbyname(host).startswith("127."):
            pytest.skip("this machine's name does not resolve to loopback, so Slurm would listen on the network")
        settings = {"host": host, "ports": [free_port(), free_port()], "folder": folder, "cpus": os.cpu_count()}
        (folder / "slurm.conf").write_text(SLURM_CONF.format(**settings))
        run(["mungekey", "--create", f"--keyfile={folder}/munge.key"])
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        stack.enter_context(
            Job(["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files], folder / "munged.log")
        )
        wait_for((folder / "munge.socket").exists, "munged")
        daemons = [stack.enter_context(Job([name, "-D"], folder / f"{name}.log")) for name in ("slurmctld", "slurmd")]

        def is_idle():
            assert all(daemon.process.poll() is None for daemon in daemons), [daemon.log for daemon in daemons]
            return (
                subprocess.run(["sinfo", "--noheader", "--format=%T"], capture_output=True, check=False).stdout
                == b"idle\n"
            )

        wait_for(is_idle, "the node", pause=0.2)
        yield


@pytest.fixture
def experiment(tmp_path):
    experiment = Experiment(tmp_path)
    write_dataset(experiment.data)
    return experiment
