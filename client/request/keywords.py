"""The arguments of `submit` and `resume`. Each keyword is also the flag of the same name.

Those listed here belong to one submission. For those that a job keeps, see `JobOptions`.
"""

import os
from collections.abc import Iterable, Mapping

from cartwheel.client.inputs.items import AnyItems
from cartwheel.client.summary import Summary
from cartwheel.model.job.options import FixedKeywords, ResumableKeywords

StrPath = str | os.PathLike[str]
Input = StrPath | Summary | AnyItems | Iterable[StrPath | Summary]
Inputs = Input | Mapping[str, Input]
Env = Mapping[str, str | None] | Iterable[str]


class ResumeKeywords(ResumableKeywords, total=False):
    env: Env | None
    overwrite: bool
    detach: bool
    report: StrPath | None
    quiet: bool


class SubmitKeywords(ResumeKeywords, FixedKeywords, total=False):
    output: StrPath | None
    params: Mapping[str, object] | None
    dry_run: bool
