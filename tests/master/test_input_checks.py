"""When a job may rely on the look that a worker has just taken at its client's files."""

import asyncio
from dataclasses import replace

import pytest

from cartwheel.client.inputs.listing import InputLister
from cartwheel.clusters.local.embedded import socket_folder
from cartwheel.common.discovery.interface import Member
from cartwheel.common.net import rpc
from cartwheel.common.storage.input_access import not_visible_among
from cartwheel.master.connections import worker
from cartwheel.model.job.inputs import InputVisibility, LocalFiles
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.proto.worker_pb2_grpc import WorkerServicer, add_WorkerServicer_to_server


class Looking(WorkerServicer):
    def __init__(self):
        self.counts = []

    async def CheckInputs(self, request, context):
        files = rpc.unpack(request.files, LocalFiles)
        self.counts.append(len(files.paths))
        return rpc.pack(InputVisibility(not_visible_among(files)))


def looked_at(*questions):
    """Return how many files the worker looks at for each `(files, job)`."""

    async def ask(address):
        server, _ = rpc.server(address, None, Policy())
        add_WorkerServicer_to_server(servicer := Looking(), server)
        await server.start()
        async with rpc.async_channel(address, None, Policy()) as channel:
            member = Member("worker", address)
            connection = worker.WorkerConnection(member, channel, 1, None, None, None, Policy())
            for files, job in questions:
                await connection.check_inputs(files, job)
        await server.stop(None)
        return servicer.counts

    with socket_folder() as sockets:
        return asyncio.run(ask(f"unix:{sockets}/worker"))


def trust_for(seconds, monkeypatch):
    monkeypatch.setattr(worker, "LIMITS", replace(LIMITS, inputs_seen_s=seconds))


@pytest.fixture
def files(tmp_path, write, monkeypatch):
    trust_for(600, monkeypatch)
    lister = InputLister(tmp_path)
    lister.files_of([str(write("a", "x")), str(write("b", "y"))])
    return lister.local_files()


def test_only_the_next_job_relies_on_a_clients_question(files):
    assert looked_at((files, ""), (files, ""), (files, "one"), (files, "two")) == [2, 2, 0, 2]


def test_other_versions_and_unseen_files_are_looked_at_again(files):
    changed = replace(files, versions=(files.versions[0], "another"))
    assert looked_at((files, ""), (changed, "one"), (changed, ""), (changed, "two")) == [2] * 4


def test_an_old_look_does_not_count(files, monkeypatch):
    trust_for(0, monkeypatch)
    assert looked_at((files, ""), (files, "one")) == [2, 2]
