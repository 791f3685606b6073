"""The job that JOB names, for mrjob's local runner, with a combiner where one is possible."""

import importlib
import os
from collections.abc import Iterator
from typing import Any

from mrjob.job import MRJob
from mrjob.protocol import RawProtocol
from mrjob.step import MRStep

_NAME = os.environ.get("JOB", "words")
_JOB = importlib.import_module(f"benchmarks.jobs.{_NAME}")
_Pairs = Iterator[tuple[Any, Any]]


class Job(MRJob):  # type: ignore[misc]
    OUTPUT_PROTOCOL = RawProtocol

    def steps(self) -> list[Any]:
        combiner = {"combiner": self.add} if _NAME in ("words", "pairs") else {}
        return [MRStep(mapper=self.map, reducer=self.reduce, **combiner)]

    def map(self, _: None, line: str) -> Any:
        return _JOB.Map("", line)

    def add(self, key: Any, values: Iterator[int]) -> _Pairs:
        yield key, sum(values)

    def reduce(self, key: Any, values: Iterator[Any]) -> _Pairs:
        if _NAME == "sort":
            yield from _JOB.Reduce(key, values)
        else:
            result = _JOB.Reduce(key, values) if _NAME == "index" else sum(values)
            yield "\t".join(key) if _NAME == "pairs" else key, str(result)


if __name__ == "__main__":
    Job.run()
