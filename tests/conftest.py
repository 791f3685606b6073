import os
import signal
import socket
import textwrap
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import cartwheel
from cartwheel.common.net.tls import create_key
from tests.support.harness import ConsulCluster, Gates, network_in
from tests.support.package_index import Index
from tests.support.servers import Bucket, s3_environment, start_s3

pytest_plugins = ["tests.support.selection"]

# A shell ignores Ctrl-C in its background jobs, and the processes that tests start would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def s3_socket():
    """Holds the port that every process is told of, until a test needs the server."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory, s3_socket):
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CARTWHEEL_HOME", str(folder))
        for name in ("CARTWHEEL_CLUSTER", "CONSUL_HTTP_TOKEN"):
            patch.delenv(name, raising=False)
        for name, value in s3_environment(s3_socket.getsockname()[1]).items():
            patch.setenv(name, value)
        create_key()
        yield folder


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write():
    """Writes a file in the test's folder, and returns its name."""

    def write(name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".py"):
            content = textwrap.dedent(content)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


@pytest.fixture
def gates(tmp_path, write):
    """Plugins in the test's folder can `from gates import arrive, hold`."""
    gates = Gates(tmp_path / "gate-marks")
    write("gates.py", gates.source)
    yield gates
    gates.open()


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A folder of generated wheels, as the user's only source of packages."""
    index = Index(tmp_path / "index")
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index.folder))
    return index


@pytest.fixture(scope="session")
def s3(tmp_path_factory, s3_socket):
    port = s3_socket.getsockname()[1]
    s3_socket.close()
    server = start_s3(port, tmp_path_factory.mktemp("s3") / "log")
    yield
    server.kill()


@pytest.fixture
def bucket(s3):
    return Bucket(f"bucket-{uuid.uuid4().hex}")


@pytest.fixture
def network(tmp_path_factory):
    with closing(network_in(tmp_path_factory.mktemp("hosts"))) as network:
        yield network


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture
def cluster(tmp_path_factory):
    """A Consul cluster for this test alone, with nothing started yet."""
    with closing(ConsulCluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory, home):
    with closing(ConsulCluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster.start(workers=2)


@pytest.fixture(scope="session")
def inline(home):
    return cartwheel.Client("inline")


@pytest.fixture(scope="session")
def local(home):
    with cartwheel.Client("local") as client:
        yield client


@pytest.fixture(scope="session")
def consul(shared_cluster):
    return cartwheel.Client(shared_cluster.url)


@pytest.fixture(params=["inline", "local", "consul"])
def client(request):
    return request.getfixturevalue(request.param)
