"""Reads messages that any release has stored, as today's classes.

Each step changes only what has the old form, so all steps can be applied to every version.
"""

from typing import TypeVar

from cartwheel.model import wire
from cartwheel.model.job.options import JobOptions

T = TypeVar("T")

# By tag: the fields that had another name in format version 1
_RENAMED_FIELDS = {
    "AttemptId": {"life": "incarnation"},
    "JobRequest": {"software": "environment"},
    "Plugin": {"declaring": "dependency_hint"},
    "Published": {"software": "environment"},
    "Software": {"own": "user_wheels"},
    "Split": {"pieces": "file_ranges"},
    "Stage": {"reads": "input_kind", "leaves": "output_kind"},
    "Submitted": {"sealed_env": "encrypted_env"},
    "TaskResult": {"figures": "metrics"},
}
# The fields of JobOptions that format version 1 kept in the JobRequest itself
_MOVED_OPTIONS = ("encoding", "maps", "reducers", "max_tasks", "memory", "skip_bad", "task_timeout")


def decode_stored(data: bytes, expected: type[T]) -> T:
    return wire.decode(data, expected, _migrated)


def _migrated(fields: wire.Fields) -> wire.Fields:
    for old, new in _RENAMED_FIELDS.get(fields["$"], {}).items():
        if old in fields:
            fields[new] = fields.pop(old)
    if fields["$"] == "JobRequest" and "options" not in fields:
        fields["options"] = JobOptions(**{name: fields.pop(name) for name in _MOVED_OPTIONS})
    return fields
