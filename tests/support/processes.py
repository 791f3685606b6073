"""Starting processes, and waiting for what they do."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil


def wait_for(condition, seconds=60):
    """Poll until the condition returns something true, and return that."""
    deadline = time.monotonic() + seconds
    pause_s = 0.005
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.1)
    return result


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        # The main thread is a zombie before the others have let go of the process's locks.
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    return True


@contextmanager
def started(command, **options):
    """Start a process, and wait for it at the end of the block, or kill it if the block fails."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        except BaseException:
            process.kill()
            raise


class Daemon:
    """A background process whose output goes to a log file."""

    def __init__(self, command, log, **environment):
        self.log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                command, stdout=file, stderr=file, env=os.environ | environment, cwd=log.parent
            )
        self.pid = self.process.pid

    def says(self, text, times=1):
        """Wait until the text is in the log."""
        wait_for(lambda: self.log.read_text().count(text) >= times)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Ask it to exit, even if a test has frozen it, and return its exit status."""
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)
        return self.process.wait(60)
