"""Writes each stage's recipe, by which `--reuse` knows its work."""

import functools
from dataclasses import replace

from cartwheel.engine.api.logical_plan import LogicalPlan
from cartwheel.engine.program import Program
from cartwheel.engine.readers.lines import Lines
from cartwheel.engine.serialization.fingerprints import Fingerprint, fingerprint_of
from cartwheel.engine.serialization.identity import digest_of
from cartwheel.model.execution.plan import Stage
from cartwheel.model.execution.reuse import Recipe
from cartwheel.model.job.formats import output_format
from cartwheel.model.job.options import OPTIONS
from cartwheel.model.job.request import JobRequest

_NO_FINGERPRINT = "a value that it uses cannot be compared with an earlier one"


class Recipes:
    """Takes the stages in the order of their numbers."""

    def __init__(self, request: JobRequest, plan: LogicalPlan) -> None:
        self._request = request
        self._plan = plan
        options = vars(request.options).items()
        self._options = digest_of([pair for pair in options if OPTIONS[pair[0]].is_in_recipe])
        self._earlier: list[Recipe] = []

    def add(self, stage: Stage, program: Program, *, is_sized: bool) -> Recipe:
        self._earlier.append(recipe := self._recipe_of(stage, program, is_sized))
        return recipe

    def _recipe_of(self, stage: Stage, program: Program, is_sized: bool) -> Recipe:
        parents = [self._earlier[parent] for parent in stage.parents]
        if any(parent.doubt for parent in parents):
            return Recipe(doubt="an earlier stage cannot be reused")
        environment = self._request.environment
        loaders = program.format, program.incoming, *program.maps, program.outgoing
        # A field that is added to Program counts, unless it is left out here.
        rest = replace(program, format=Lines, incoming=None, maps=(), outgoing=None)
        found = list(map(self._fingerprint_of, (*loaders, rest)))
        fingerprints = list(filter(None, found))
        if len(fingerprints) < len(found):
            return Recipe(doubt=_NO_FINGERPRINT)
        files = stage.files()
        if program.pairs is not None or any(file.pickled_by for file in files):
            source = digest_of(environment.user_wheels)  # their code may use any function
        else:
            in_items = frozenset(name for file in files for name in file.functions)
            names = in_items.union(*(one.names for one in fingerprints))
            source = self._plan.identities.of_source(names)
        format = program.format()
        writing = program.writing
        return Recipe(
            code=digest_of(environment.plugin.module, source, [one.code for one in fingerprints]),
            values=digest_of(
                [one.whole for one in fingerprints],
                (stage.input_kind, stage.output_kind, stage.needs.gpus),
            ),
            options=self._options,
            earlier_stages=digest_of([parent.digests() for parent in parents]),
            is_fixed=is_sized or any(split.sample for split in stage.splits),
            splittable=tuple(format.is_splittable(file, program.encoding) for file in files),
            has_header=writing.headers == 1 and output_format(writing.format).has_header,
        )

    def _fingerprint_of(self, part: object) -> Fingerprint | None:
        """What a loader gives is not loaded here, which could change the flow's own classes."""
        if isinstance(part, functools.partial):
            return self._plan.fingerprints[part]
        return fingerprint_of(part, self._request.environment.plugin.packages)
