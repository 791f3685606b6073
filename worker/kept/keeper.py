"""Answers the master's questions about kept work, and takes or keeps that of each attempt."""

import functools
import json
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cartwheel.common.storage.local_files import unless_gone
from cartwheel.common.storage.object_store import reason
from cartwheel.model.execution.plan import Split
from cartwheel.model.execution.results import TaskResult
from cartwheel.model.execution.reuse import (
    Coverage,
    KeptAnswer,
    KeptQuery,
    Provenance,
    Work,
    key_of,
)
from cartwheel.model.execution.tasks import StageTask
from cartwheel.model.job.environment import JobEnvironment
from cartwheel.model.job.options import JobOptions
from cartwheel.worker.kept.encryption import key_for
from cartwheel.worker.kept.eviction import Evictor, TooLarge
from cartwheel.worker.kept.places import Folder, Place, place_at
from cartwheel.worker.kept.shelf import Damaged, Record, Shelf, contents_of

# Gives digests of what a job's processes start from on this worker, as `Recipe.digests` does
Surroundings = Callable[[JobEnvironment], dict[str, str]]


class Keeper:
    """Keeps work in the worker's own `folder`, unless a job names another place."""

    def __init__(self, folder: Path, surroundings: Surroundings) -> None:
        self._folder = folder
        self._surroundings = surroundings
        self._open = functools.lru_cache(64)(self._opened)

    def find(self, query: KeptQuery) -> KeptAnswer:
        digests = self._digests(query.recipe, query.environment)
        try:
            changes = self._note(query, digests)
            shelf = self._shelf(query.place, digests, query.environment)
            return KeptAnswer(tuple(shelf.coverages(set(query.sections))), changes)
        except OSError as error:
            return KeptAnswer(trouble=reason(error))

    def make_room(self) -> None:
        with suppress(OSError):
            if self._folder.exists():
                self._open(None)[1].trim()

    def for_stage(
        self, task: StageTask, environment: JobEnvironment
    ) -> Callable[[StageTask, Path], "TaskKeeper"]:
        """Return what makes the keeper of any task of that one's stage, given its output's path."""
        assert task.work is not None
        digests = self._digests(task.work.recipe, environment)
        return functools.partial(
            TaskKeeper, self._shelf(task.options.reuse_dir, digests, environment)
        )

    def _digests(self, recipe: dict[str, str], environment: JobEnvironment) -> dict[str, str]:
        """A recipe may hold an `--env` value, so no digest is stored without the slow key."""
        key = key_for(environment.env)
        digests = {"the --env values have changed": ""} | self._surroundings(environment) | recipe
        return {change: key_of(key and key.id, digest) for change, digest in digests.items()}

    def _shelf(self, place: str | None, digests: dict[str, str], job: JobEnvironment) -> Shelf:
        return Shelf(*self._open(place), key_of(*digests.values()), key_for(job.env))

    def _opened(self, location: str | None) -> tuple[Place, Evictor]:
        place = Folder(self._folder) if location is None else place_at(location)
        return place, Evictor(place)

    def _note(self, query: KeptQuery, digests: dict[str, str]) -> tuple[str, ...] | None:
        """Note the stage's digests, and return those that differ from its last ones."""
        place, evictor = self._open(query.place)
        name = f"{key_of('notes')}/{query.label}-{query.label}.json"
        last: Any = None
        with unless_gone(), suppress(ValueError):
            last = json.loads(place.read(name))
        note = json.dumps(digests).encode()
        # Replacing a note takes no room, so a job that keeps nothing new never lists the place.
        with suppress(TooLarge), nullcontext() if last else evictor.adding(len(note)):
            (place.refresh if last == digests else place.write)(name, note)
        if not isinstance(last, dict):
            return None
        return tuple(change for change, digest in digests.items() if last.get(change) != digest)


@dataclass
class TaskKeeper:
    _shelf: Shelf
    _task: StageTask
    _output: Path
    _was_damaged: bool = False

    def take(self) -> TaskResult | None:
        """Put the task's kept output in place and return its result, or None if there is none."""
        for quota in dict.fromkeys([self._task.quota, None]):
            name = self._name_for(self._work.coverage, quota)
            try:
                record = self._shelf.take(name, self._output, may_link=self._may_link)
                if self._quota_met_by(record.result) == quota:
                    return self._result_of(name, record)
            except OSError as error:
                self._was_damaged |= isinstance(error, Damaged)
            self._output.unlink(missing_ok=True)
        return None

    def keep(self, result: TaskResult) -> TaskResult:
        """Keep the output that the task has made, and return its result with its provenance."""
        coverage = self._work.coverage
        if result.rest is not None:
            portion = replace(coverage.portion, stop=result.rest.starts[0])
            coverage = replace(coverage, portion=portion)
        if result.rows:
            self._output.write_bytes(result.rows)
        name = self._name_for(coverage, self._quota_met_by(result))
        record = Record(coverage, replace(result, rows=b"", rest=None), contents_of(self._output))
        trouble = ""
        try:
            self._shelf.keep(name, record, self._output, may_link=self._may_link)
        except OSError as error:
            trouble = reason(error)
        provenance = Provenance(self._id_of(name, record), False, self._was_damaged, trouble)
        return replace(result, provenance=provenance)

    def _result_of(self, name: str, record: Record) -> TaskResult:
        now = time.time()
        return replace(
            record.result,
            rows=self._output.read_bytes() if self._task.output_kind == "rows" else b"",
            metrics=replace(record.result.metrics, started=now, ended=now),
            provenance=Provenance(self._id_of(name, record), is_reused=True),
        )

    def _quota_met_by(self, result: TaskResult) -> int | None:
        """A task that ends short of its quota has done just what it would without one."""
        quota = self._task.quota
        return quota if quota is not None and result.records_out >= quota else None

    @property
    def _work(self) -> Work:
        assert self._task.work is not None
        return self._task.work

    @property
    def _may_link(self) -> bool:
        """A part may become the user's own file, which they are free to change."""
        return self._task.output_kind != "parts"

    def _name_for(self, coverage: Coverage, quota: int | None) -> str:
        # A field that is added to StageTask counts, unless it is left out here.
        rest_of_task = replace(
            self._task,
            program=b"",
            closures=(),
            options=JobOptions(),
            source=Split(()),
            portion=coverage.portion,
            work=replace(self._work, coverage=coverage),
            quota=quota,
            samples=0,
            hot_values=None,
            staging=None,
            not_visible=(),
            uses_crash_marker=False,
        )
        return f"{coverage.sections[0][0]}-{key_of(rest_of_task)}"

    def _id_of(self, name: str, record: Record) -> str:
        """The contents count too, as a function that reads the outside world may give others."""
        return key_of(self._shelf.folder, name, record.contents)
