"""Gates let a test stop a job at a chosen line of its plugin, and find the processes there."""

from tests.support.processes import wait_for

# For plugins: `arrive` leaves a mark that a test can wait for, and `hold` waits for the test.
_PLUGIN_SIDE = """
import os, pathlib, time

def worker():
    parent = pathlib.Path("/proc", str(os.getppid()))
    if parent.exists() and b"fork_server" in (parent / "cmdline").read_bytes():
        return int((parent / "stat").read_text().rpartition(")")[2].split()[1])
    return os.getppid()

def arrive(name):
    pathlib.Path(GATES, f"{name}-{worker()}-{os.getpid()}").touch()

def hold(name="go"):
    while not os.path.exists(os.path.join(GATES, name)):
        time.sleep(0.02)
"""


class Gates:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.source = f"GATES = {str(folder)!r}\n{_PLUGIN_SIDE}"

    def arrivals(self, name):
        """Return the (worker, task) process ids of each task that has arrived."""
        return [tuple(map(int, path.name.split("-")[1:])) for path in self.folder.glob(f"{name}-*")]

    def wait(self, name, count=1):
        wait_for(lambda: len(self.arrivals(name)) >= count)
        return self.arrivals(name)

    def open(self, name="go"):
        (self.folder / name).touch()
