"""Where the rows of a job that has succeeded are, and whether they are still that job's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO
from zlib import crc32

from cartwheel.client.outputs.spool import Spool
from cartwheel.common.commit.manifest import MANIFEST, Manifest, UnusableManifest, read_manifest
from cartwheel.common.storage import object_store
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.formats import PAIRS
from cartwheel.model.job.inputs import Compression, is_url
from cartwheel.model.job.request import JobRequest
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.column_types import unmasked
from cartwheel.model.reporting.report import OutputStats, Report


@dataclass(frozen=True)
class KeptPairs:
    """An output that the client keeps as Python objects. They were pickled by `python`."""

    job: str
    stats: OutputStats
    spool: Spool
    python: str

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        return self.spool.pairs(self.stats.name)


@dataclass(frozen=True)
class WrittenOutput:
    """An output's own file or folder. Its `path` may hold a secret, so messages have `shown`."""

    job: str
    stats: OutputStats
    path: str = field(repr=False)
    shown: str
    is_folder: bool
    format: str
    compression: Compression | None

    def files(self) -> dict[str, tuple[tuple[int, int], ...]]:
        """Return the size and checksum of the parts in each of its files, by path and in order."""
        if not self.is_folder:
            return {self.path: self.stats.parts}
        parts = self.manifest().parts_of(self.job)
        return {os.path.join(self.path, name): (part,) for name, part in parts.items()}

    def manifest(self) -> Manifest:
        """Return its folder's manifest. That of a table may also list other jobs' partitions."""
        with self._reading():
            manifest = read_manifest(os.path.join(self.path, MANIFEST))
        if manifest is None:
            raise self.no_longer("it has been removed, or its _SUCCESS has")
        if not manifest.has_all_of(self.job, self.stats.partitions):
            what = "it" if self.stats.partitions is None else "partitions that this one wrote"
            raise self.no_longer(f"job {manifest.job} has replaced {what}")
        return manifest

    def chunks(self, path: str, parts: tuple[tuple[int, int], ...]) -> Iterator[bytes]:
        """Yield one of its `files`. Unless that is as the job wrote it, this ends in an error."""
        with self._reading(), _opened(path) as file:
            for size, expected in parts:
                checksum = 0
                for start in range(0, size, LIMITS.chunk_bytes):
                    data = file.read(min(LIMITS.chunk_bytes, size - start))
                    checksum = crc32(data, checksum)
                    yield data
                if checksum != expected:
                    raise self.no_longer("it has been changed or replaced")
            if file.read(1):
                raise self.no_longer("it has been changed or replaced")

    def pairs(self) -> Iterator[tuple[str, bytes]]:
        """Return the name and content of each file of an output in the format `files`."""
        return (
            (path.removeprefix(self.path).lstrip("/"), b"".join(self.chunks(path, parts)))
            for path, parts in self.files().items()
        )

    def no_longer(self, cause: str) -> InvalidRequest:
        return InvalidRequest(
            f"{self.shown} is no longer the output of job {self.job}: {cause}. "
            "Run that job again or, for what is there now, use the path"
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            raise self.no_longer("it has been removed, or cannot be seen from here") from None
        except UnusableManifest as problem:
            raise self.no_longer(f"its {MANIFEST} {problem}") from None
        except OSError as error:
            reason = object_store.reason(error)
            raise InvalidRequest(f"cannot read {self.shown} ({reason})") from None


Result = KeptPairs | WrittenOutput


def results_of(report: Report, request: JobRequest, spool: Spool) -> dict[str, Result]:
    """Return a job's outputs by name, but none that went to stdout or to another client."""
    results: dict[str, Result] = {}
    for stats in report.outputs:
        if destination := request.destination:
            inner = f"/{stats.name}" if stats.name else ""
            results[stats.name] = WrittenOutput(
                job=request.id,
                stats=replace(stats, types=unmasked(stats.types, request.environment.env)),
                path=destination.path + inner,
                shown=f"{report.output}{inner}",
                is_folder=destination.is_folder,
                format=request.format,
                compression=request.compression,
            )
        elif request.format == PAIRS.name and stats.name in spool.starts:
            results[stats.name] = KeptPairs(request.id, stats, spool, request.environment.python)
    return results


def _opened(path: str) -> BinaryIO:
    return object_store.open_for_reading(path) if is_url(path) else open(path, "rb")
