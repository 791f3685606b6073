"""Object stores and other fsspec URLs. No other module knows fsspec.

Every name is literal: fsspec's calls that take patterns would read `a[1]` as `a1`. Every failure
is an OSError. One that may be temporary is raised only after several tries.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, ParamSpec, TypeVar

from cartwheel.model.limits import LIMITS

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")

_AT_ONCE = 16
_SAME_SCHEMES = {"s3a": "s3", "gcs": "gs", "az": "abfs"}
_VERSION_FIELDS = ("ETag", "etag", "generation", "mtime", "last_modified", "modify", "created")
_TIME_FIELDS = ("LastModified", "last_modified", "mtime")


class PermanentError(OSError):
    """A failure that trying again would not mend."""


_PERMANENT = (
    PermanentError,
    FileNotFoundError,
    FileExistsError,
    PermissionError,
    IsADirectoryError,
)


class ObjectInfo(NamedTuple):
    size: int
    version: str

    @property
    def has_validator(self) -> bool:
        """Whether its version says more than its size."""
        return not self.version.endswith(" ")


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except Exception as error:  # each store's library has its own
        is_permanent = isinstance(error, ValueError | TypeError | NotImplementedError)
        kind = PermanentError if is_permanent or "Credential" in type(error).__name__ else OSError
        raise kind(str(error) or type(error).__name__) from error


def retried(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        import tenacity

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, OSError) and not isinstance(error, _PERMANENT)
            ),
            stop=tenacity.stop_after_attempt(LIMITS.storage_tries)
            | tenacity.stop_after_delay(LIMITS.web_s),
            wait=tenacity.wait_random_exponential(0.2),
            reraise=True,
        )
        return retrying(_as_os_errors()(function), *arguments, **options)

    return call


def reason(error: OSError) -> str:
    if isinstance(error, FileNotFoundError):
        return "it does not exist"
    return error.strerror or str(error) or type(error).__name__


def _system_and_path(url: str) -> tuple[Any, str]:
    import fsspec

    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    try:
        kind = fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        extra = "S3 needs Cartwheel's s3 extra here: pip install s3fs"
        raise PermanentError(extra if scheme in ("s3", "s3a") else str(error)) from None
    url = f"{scheme}://{rest}"
    # s3fs would take a ? in a name for the start of its options.
    options = {} if scheme in ("s3", "s3a") else kind._get_kwargs_from_urls(url)
    return kind(use_listings_cache=False, **options), kind._strip_protocol(url)


def _info_of(info: dict[str, Any]) -> ObjectInfo:
    version = next((info[field] for field in _VERSION_FIELDS if info.get(field)), "")
    return ObjectInfo(info["size"], f"{info['size']} {version}")


@retried
def stat(url: str) -> ObjectInfo | None:
    """Return the size and version of a file, or None if there is no file at the URL."""
    system, path = _system_and_path(url)
    with suppress(FileNotFoundError):
        info = system.info(path)
        if info["type"] == "file":
            return _info_of(info)
    return None


def files_under(url: str) -> dict[str, ObjectInfo]:
    """Return the files below a URL, by their paths from there, in order."""
    return {name: _info_of(info) for name, info in _details_under(url).items()}


def sizes_and_times_under(url: str) -> dict[str, tuple[int, float]]:
    """Return each file's size, and when it was written, or 0 if its store does not say."""
    return {name: (info["size"], _time_of(info)) for name, info in _details_under(url).items()}


def _time_of(info: dict[str, Any]) -> float:
    time = next((info[field] for field in _TIME_FIELDS if info.get(field)), 0)
    return time.timestamp() if isinstance(time, datetime) else float(time)


@retried
def _details_under(url: str) -> dict[str, dict[str, Any]]:
    system, path = _system_and_path(url)
    prefix = path.rstrip("/") + "/"
    try:
        found = system.find(path, detail=True)
    except FileNotFoundError:
        return {}
    return {
        name.removeprefix(prefix): info
        for name, info in sorted(found.items())
        if name.startswith(prefix) and not name.endswith("/")  # which only marks a folder
    }


def matcher(pattern: str) -> re.Pattern[str]:
    from fsspec.utils import glob_translate

    with _as_os_errors():
        return re.compile(glob_translate(pattern))


def canonical(url: str) -> str:
    """Return a spelling that is the same for all URLs of one place."""
    scheme, _, rest = url.partition("://")
    return f"{_SAME_SCHEMES.get(scheme.lower(), scheme.lower())}://{rest.rstrip('/')}"


@retried
def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    system, path = _system_and_path(url)
    data: bytes = system.cat_file(path, start=start, end=end)
    if start is not None and end is not None and len(data) != end - start:
        raise OSError(f"{len(data):,} bytes came, of {end - start:,}")
    return data


@retried
def open_for_reading(url: str) -> BinaryIO:
    system, path = _system_and_path(url)
    file: BinaryIO = system.open(path, "rb", block_size=LIMITS.block_bytes)
    return file


def _for_writing(url: str) -> tuple[Any, str]:
    system, path = _system_and_path(url)
    if not system.async_impl:  # an object store has no folders, and this would make a bucket
        system.makedirs(system._parent(path), exist_ok=True)
    return system, path


@retried
def write(url: str, data: bytes, *, replace: bool = True) -> None:
    system, path = _for_writing(url)
    try:
        system.pipe_file(path, data, mode="overwrite" if replace else "create")
    except FileExistsError:
        if read(url) != data:  # otherwise it was an earlier try, whose answer got lost
            raise


@retried
def upload(file: Path, url: str) -> None:
    system, path = _for_writing(url)
    system.put_file(str(file), path)


@retried
def download(url: str, file: Path) -> None:
    system, path = _system_and_path(url)
    system.get_file(path, str(file))


@contextmanager
def writing(url: str) -> Iterator[BinaryIO]:
    """Open a file for writing. It appears only if the block raises nothing."""
    with _as_os_errors():
        system, path = _for_writing(url)
        file = system.open(path, "wb", autocommit=False)
    try:
        yield file
        with _as_os_errors():
            file.close()
            file.commit()
    except BaseException:
        with suppress(Exception):
            file.discard()
        raise


@retried
def copy(source: str, target: str) -> None:
    system, path = _for_writing(target)
    system.cp_file(_system_and_path(source)[1], path)


@retried
def remove(url: str) -> None:
    system, path = _system_and_path(url)
    with suppress(FileNotFoundError):
        system.rm_file(path)


def remove_under(url: str) -> None:
    each(remove, [f"{url}/{name}" for name in files_under(url)])


def each(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Map the function over the items in threads, since each call mostly waits."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(function, items))
