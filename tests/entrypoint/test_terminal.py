"""The init on a real pseudo-terminal."""

import contextlib
import os
import pty
import select
import shlex
import signal

import pytest

from tests.entrypoint.checks import scenario
from tests.rig.processes import INIT, Job, descendants_of, is_alive, send, wait_for


class Terminal:
    def __init__(self, command):
        self.pid, self.fd = pty.fork()
        if self.pid == 0:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell ignores it in a job that it starts with &
            os.execvpe(command[0], command, {**os.environ, "PS1": "prompt> ", "TERM": "dumb"})
        self.shown = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ChildProcessError):
            if os.waitpid(self.pid, os.WNOHANG)[0] == 0:
                for pid in (*descendants_of(self.pid), self.pid):
                    send(pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)

    def type(self, text):
        os.write(self.fd, text.encode())

    def expect(self, text):
        while text not in self.shown:
            assert select.select([self.fd], [], [], 60)[0], f"no {text!r} in {self.shown!r}"
            self.shown += os.read(self.fd, 4096).decode()
        self.shown = self.shown.partition(text)[2]

    def exit_code(self):
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


@pytest.fixture
def reader(tmp_path):
    return [str(word) for word in (INIT, "--restarts", "3", "--", *scenario("reads_the_terminal", tmp_path))]


def test_the_child_reads_the_terminal_and_ctrl_c_ends_it_for_good(reader):
    with Terminal(reader) as terminal:
        terminal.expect("ready")
        terminal.type("\x1a")  # with no shell to go back to, Ctrl-Z must not freeze the job
        terminal.type("hello\n")
        terminal.expect("read hello")
        terminal.type("\x03")
        assert terminal.exit_code() == 130


def test_ctrl_z_and_fg_work_in_a_shell(reader):
    with Terminal(["bash", "--norc", "-i"]) as terminal:
        terminal.type(shlex.join(reader) + "\n")
        terminal.expect("ready")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("fg\n")
        terminal.expect("reads_the_terminal")
        terminal.type("again\n")
        terminal.expect("read again")


@pytest.mark.parametrize("rest", ["| cat", "</dev/null"])
def test_ctrl_z_gives_the_prompt_back_in_a_pipeline_or_without_input(rest):
    with Terminal(["bash", "--norc", "-i"]) as terminal:
        terminal.type(f"{INIT} sh -c 'echo $((6*7))!; exec sleep 1000' {rest}\n")
        terminal.expect("42!")
        terminal.type("\x1a")
        terminal.expect("Stopped")


def test_a_password_prompt_works_with_input_redirected():
    with Terminal(["bash", "--norc", "-i"]) as terminal:
        terminal.type(f"{INIT} sh -c 'echo $((6*7))!; read word </dev/tty; echo got $word' </dev/null\n")
        terminal.expect("42!")
        terminal.type("secret\n")
        terminal.expect("got secret")


def test_a_closed_terminal_ends_the_whole_tree():
    with Terminal([str(INIT), "--restarts", "3", "--", "sh", "-c", "setsid sleep 1000 & echo ready; wait"]) as terminal:
        terminal.expect("ready")
        tree = descendants_of(terminal.pid)
        os.close(terminal.fd)
        assert terminal.exit_code() == 129
        assert wait_for(lambda: not any(map(is_alive, tree)), "the tree to end")


def test_under_nohup_a_hangup_is_nothing(plain):
    with Job(["nohup", INIT, "--", *scenario("reports_signals", plain.folder)], plain.folder / "log") as job:
        job.wait_for_log("ready", 2)
        job.signal(signal.SIGHUP)
        job.signal(signal.SIGWINCH)
        job.wait_for_log(f"got {int(signal.SIGWINCH)}", 2)
    assert "got 1." not in job.log
