"""Lists inputs among which are the results of earlier jobs, given as summaries, and `Items`."""

import functools
import glob
import itertools
from collections.abc import Sequence
from dataclasses import replace

from cartwheel.client.inputs.items import NamedItems
from cartwheel.client.inputs.listing import InputLister
from cartwheel.client.outputs.result import KeptPairs, Result, WrittenOutput
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.inputs import InputFile, is_url

Given = str | Result | NamedItems


def input_name(given: Given) -> str:
    """Return what stands for an input in the job's record. A resume lists paths again by it."""
    if isinstance(given, KeptPairs):
        output = repr(given.stats.name) if given.stats.name else ""
        return f"results({output}) of job {given.job}"
    if isinstance(given, WrittenOutput) and given.stats.partitions is not None:
        # It stands only for the job's own partitions.
        table = given.path if is_url(given.path) else glob.escape(given.path)
        return f"{table}/**/part-*-{given.job}.*"
    return given if isinstance(given, str) else given.path


class ResultLister:
    def __init__(self, lister: InputLister) -> None:
        self._lister = lister
        self._copies: dict[str, InputFile] = {}

    def files_of(self, inputs: Sequence[Given]) -> tuple[InputFile, ...]:
        for given in inputs:
            if isinstance(given, NamedItems):
                if len(inputs) > 1:
                    raise InvalidRequest(
                        "Items must be the whole of an input. Chain them into one Items, "
                        "or make them separate inputs of a Flow"
                    )
                return (given.items._copied_by(functools.partial(self._lister.copy, given.path)),)
        if len({isinstance(given, KeptPairs) for given in inputs}) > 1:
            raise InvalidRequest(
                "a job that had no output gives pairs, and one input cannot be both pairs and "
                "files. Give that job an output, or make the two separate inputs of a Flow"
            )
        files: list[InputFile] = []
        for are_paths, group in itertools.groupby(inputs, lambda given: isinstance(given, str)):
            if are_paths:  # These go together, since together they may cover a folder.
                files += self._lister.files_of(map(input_name, group))
                continue
            for given in group:
                if isinstance(given, KeptPairs):
                    files.append(self._copied(given))
                elif isinstance(given, WrittenOutput):
                    files += self._listed(given)
        return tuple(files)

    def _copied(self, pairs: KeptPairs) -> InputFile:
        """Copy the pairs as a stream is copied, so that the job needs neither them nor us."""
        name = input_name(pairs)
        if name not in self._copies:
            copy = self._lister.copy(name, lambda file: pairs.spool.copy(pairs.stats.name, file))
            self._copies[name] = replace(copy, pickled_by=pairs.python)
        return self._copies[name]

    def _listed(self, output: WrittenOutput) -> Sequence[InputFile]:
        written = output.files()
        if not output.is_folder:
            # It has no manifest, so only its bytes tell whose it is.
            for _ in output.chunks(output.path, written[output.path]):
                pass
            files = self._lister.files_of([output.path])
            return [replace(file, written_as=output.format) for file in files]
        if output.stats.partitions is None:
            files = self._lister.files_of([output.path])
        else:
            files = self._lister.files_of([input_name(output)] if written else [])
        if {file.source: ((file.size, file.checksum),) for file in files} != written:
            raise output.no_longer("another job has written into it")
        return files
