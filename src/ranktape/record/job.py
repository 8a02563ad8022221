"""The job's process: started, signalled and ended as it would be without a supervisor."""

import contextlib
import ctypes
import errno
import os
import pickle
import re
import resource
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ranktape.record.process_tree import has_own_proc, start_helper, with_descendants
from ranktape.record.signal_state import ignored_before_python, signals_in_status

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)

_NOT_PASSED_ON = {
    # These stop or continue the supervisor itself, as the shell expects.
    *(
        signal.SIGKILL,
        signal.SIGSTOP,
        signal.SIGTSTP,
        signal.SIGTTIN,
        signal.SIGTTOU,
        signal.SIGCONT,
    ),
    # These are about the process that gets them.
    *(signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ, signal.SIGSEGV, signal.SIGBUS),
    *(signal.SIGFPE, signal.SIGILL, signal.SIGTRAP, signal.SIGSYS),
}
_PASSED_ON = signal.valid_signals() - _NOT_PASSED_ON
_MARK = "RANKTAPE_SUPERVISOR"
_TICK_S = 0.05
_CALM_TICK_S, _SETTLED_TICK_S, _SETTLED_S = 1.0, 3.0, 10  # the helpers have started by then
_SET_CHILD_SUBREAPER = 36
_SENT_BY_KERNEL = 0x80  # SI_KERNEL: the terminal's signals
_GROUP_DELIVERY_S = 0.02  # for a sender that signals the processes one by one, as Slurm does
_ANSWER_S = 1.0
_TELL_PENDING = """import os, signal
while os.read(0, 1): os.write(1, b" " + b" ".join(b"%d" % n for n in signal.sigpending()))"""


def job_environment() -> dict[str, str]:
    """This process's environment, less the locale that Python may have set for itself."""
    environ = dict(os.environ)
    with contextlib.suppress(OSError):
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
        environ.pop("LC_CTYPE", None)
        environ.update(
            ("LC_CTYPE", os.fsdecode(entry.partition(b"=")[2]))
            for entry in entries
            if entry.startswith(b"LC_CTYPE=")
        )
    return environ


class Job:
    """Forked at once, so that its pid is known, and held back from exec until `release`."""

    def __init__(
        self, command: Sequence[str], shows_output: bool = True, adopts_orphans: bool = False
    ) -> None:
        self._adopts_orphans = adopts_orphans
        self._status: int | None = None
        if adopts_orphans:
            ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        ignored = ignored_before_python()
        reader, self._gate = os.pipe()
        self._failure, failure = os.pipe()  # a successful exec closes it
        child_disposition = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON | {signal.SIGCHLD})
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(self._gate)
                signal.signal(signal.SIGCHLD, child_disposition)
                _restore_signals(mask, ignored)
                with open(reader, "rb") as gate:
                    environ = pickle.load(gate)
                status = _exec(command, environ, shows_output)
                os.write(failure, b"!")
                os._exit(status)
            finally:
                os._exit(1)
        os.close(reader)
        os.close(failure)

    def release(self, environ: Mapping[str, str]) -> None:
        with contextlib.suppress(BrokenPipeError), open(self._gate, "wb") as gate:
            mark = {_MARK: str(os.getpid())} if self._adopts_orphans else {}
            pickle.dump({**environ, **mark}, gate)

    def cancel(self) -> None:
        os.close(self._gate)
        os.waitpid(self.pid, 0)

    def could_start(self) -> bool:
        """Ask once, after `wait`."""
        with open(self._failure, "rb") as failure:
            return not failure.read()

    def wait(
        self,
        tick: Callable[[], None] = lambda: None,
        lingers: Callable[[], bool] = bool,
        is_calm: bool = False,
    ) -> int:
        """Passes signals on until the job ends. Returns its exit code, or minus its signal.

        After that it goes on while `lingers`, or adopted orphans live, until it is told to end.
        If it `is_calm`, no window has to open on time, and it ticks less often.
        """
        witness, settled_at = _Witness(), time.monotonic() + _SETTLED_S
        awaited = _PASSED_ON | {signal.SIGCHLD}
        try:
            while True:
                calm_s = _CALM_TICK_S if time.monotonic() < settled_at else _SETTLED_TICK_S
                received = signal.sigtimedwait(awaited, calm_s if is_calm else _TICK_S)
                if received and received.si_signo != signal.SIGCHLD:
                    if self._status is None:
                        self._pass_on(received, witness)
                    elif received.si_signo in ENDING_SIGNALS:
                        self.signal_all(received.si_signo)
                        return self._status
                self._reap()
                if self._status is not None and not lingers() and not self._find_orphans():
                    while signal.sigtimedwait(_PASSED_ON, 0):
                        pass  # they were meant for the job
                    return self._status
                tick()
        finally:
            witness.close()

    def _reap(self) -> None:
        """Reaps all ended children: as a container's PID 1, the supervisor inherits orphans."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self._status = os.waitstatus_to_exitcode(ended[1])

    def _find_orphans(self) -> list[int]:
        """The supervisor's own helpers are its children too, but lack the job's mark."""
        found, mark = [], f"{_MARK}={os.getpid()}".encode()
        for pid in with_descendants([os.getpid()])[1:] if self._adopts_orphans else ():
            with contextlib.suppress(OSError):
                is_marked = mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
                found += (
                    [pid]
                    if is_marked
                    and b"run_copier.py" not in Path(f"/proc/{pid}/cmdline").read_bytes()
                    else []
                )
        return found

    def signal_all(self, number: int) -> None:
        """The job shares the supervisor's process group, so its processes are found one by one."""
        first = [self.pid] if self._status is None else []
        for pid in dict.fromkeys([*first, *with_descendants(first), *self._find_orphans()]):
            with contextlib.suppress(OSError):
                os.kill(pid, number)

    def _pass_on(self, received: signal.struct_siginfo, witness: "_Witness") -> None:
        """A signal to the whole group has reached the job, and a second often means "quit now"."""
        went_to_group = witness.also_got(received)
        with contextlib.suppress(OSError):
            if not went_to_group or os.getpgid(self.pid) != os.getpgrp():
                os.kill(self.pid, received.si_signo)


class _Witness:
    """An idle process in the group, whose blocked signals show which ones the whole group got.

    It is `cat` rather than a fork, so that `pkill ranktape` does not look like a group's signal.
    Where /proc does not show them, as under gVisor, it is a Python that tells them when asked.
    """

    def __init__(self) -> None:
        self._process = self._start()
        self._seen_earlier: set[int] = set()  # by the last witness, and still to be asked about

    @staticmethod
    def _start() -> "subprocess.Popen[bytes] | None":
        pipe = subprocess.PIPE
        try:
            if has_own_proc() and signals_in_status(os.getpid(), "ShdPnd") is not None:
                program = shutil.which("cat", path=os.defpath) or "cat"
                return start_helper([program], stdin=pipe, env={})
            command = [os.path.realpath(sys.executable), "-IS", "-c", _TELL_PENDING]
            return start_helper(command, stdin=pipe, stdout=pipe, env={})
        except OSError:
            return None

    def also_got(self, received: signal.struct_siginfo) -> bool:
        number, pending = received.si_signo, self._pending()
        if pending is not None and number not in pending | self._seen_earlier:
            time.sleep(_GROUP_DELIVERY_S)
            pending = self._pending()
        if pending is None:
            is_hangup_of_leader = number == signal.SIGHUP and os.getsid(0) == os.getpid()
            return received.si_code == _SENT_BY_KERNEL and not is_hangup_of_leader
        seen = number in pending | self._seen_earlier
        self._seen_earlier.discard(number)
        if number in pending:
            self._replace()
        return seen

    def _replace(self) -> None:
        """A pending signal cannot be cleared from outside, so a new witness takes over."""
        replacement = self._start()
        self._seen_earlier |= (self._pending() or set()) & signal.sigpending()
        self.close()
        self._process = replacement

    def _pending(self) -> set[int] | None:
        if self._process is None:
            return None
        questions, answers = self._process.stdin, self._process.stdout
        if not questions or not answers:
            return signals_in_status(self._process.pid, "ShdPnd")
        with contextlib.suppress(OSError):
            os.write(questions.fileno(), b"?")
            waiting = select.poll()
            waiting.register(answers, select.POLLIN)
            if waiting.poll(1000 * _ANSWER_S) and (answer := os.read(answers.fileno(), 4096)):
                return set(map(int, answer.split()))
        return None

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()


def _restore_signals(mask: set[int | signal.Signals], ignored: set[int]) -> None:
    """Undoes what Python does at its start, which would otherwise outlast the exec."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _exec(command: Sequence[str], environ: dict[str, str], shows_output: bool) -> int:
    """Returns only if the command cannot be run, with the status that a shell would give."""
    errors = 2
    if not shows_output:
        errors, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, 1)
        os.dup2(null, 2)
    try:
        os.execvpe(command[0], list(command), environ)
    except OSError as error:
        script = shutil.which(command[0], path=environ.get("PATH"))
        if error.errno == errno.ENOEXEC and script:  # no #! line: shells run it themselves
            os.execve("/bin/sh", ["sh", script, *command[1:]], environ)
        message = f"ranktape: cannot run {command[0]}: {error.strerror}. {_advice(command[0])}.\n"
        with contextlib.suppress(OSError):
            os.write(errors, os.fsencode(message))
        return 127 if error.errno == errno.ENOENT else 126


def _advice(program: str) -> str:
    if re.match(r"\w+=", program):
        return f"To set a variable, use -e {program}"
    if program.endswith(".py"):
        return "Put `python` before it, and check that -o has its NAME"
    return "Check its name, its permissions and the PATH"


def exit_like(status: int) -> int:
    """Dies of the job's signal, so that a shell's loop stops on Ctrl-C; else returns its code."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):
        signal.signal(-status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
    os.kill(os.getpid(), -status)
    return 128 - status  # a namespace's first process cannot signal itself
