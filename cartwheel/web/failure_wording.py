"""Says why a job failed, and how to mend that, to someone who knows no Python and no flags."""

from typing import NamedTuple

from cartwheel.model.execution.faults import Fault
from cartwheel.model.reporting.queries import JobView

_ASK_THE_AUTHOR = "send this page to whoever wrote the plugin"
_SET_ASIDE = " To go on without such records, allow some under “Bad records to set aside”."
_SAMPLE = " The job read only the first records of each input, which may be the cause."


class Explanation(NamedTuple):
    """`field` is the form's field that mends it, if one does."""

    cause: str
    remedy: str
    field: str | None = None


def explanation_of(view: JobView) -> Explanation:
    report = view.report
    options = view.history.request.options
    if report.rejected > options.skip_bad:
        return Explanation(
            f"More records are bad than the {options.skip_bad:,} that may be set aside.",
            "Those found so far are listed below. Correct them, or allow more.",
            "skip_bad",
        )
    # If there was room for this record, it cannot be set aside.
    set_aside = "" if options.skip_bad else _SET_ASIDE
    sample = _SAMPLE if options.limit else ""
    match view.history.fault:
        case Fault("encoding", said) if options.encoding == "utf-8":
            return Explanation(
                said,
                "Save that file as UTF-8, which a spreadsheet calls “CSV UTF-8”, and choose it "
                "again. The setting “Text encoding” applies to all the job's files, so change it "
                "only if all of them have that other encoding.",
            )
        case Fault("encoding", said):
            return Explanation(
                said,
                "The setting “Text encoding” applies to all the job's files. Save them all as "
                "UTF-8, which a spreadsheet calls “CSV UTF-8”, and clear that setting.",
                "encoding",
            )
        case Fault("workbook", said):
            return Explanation(said, "In your spreadsheet, save it as CSV, and choose that file.")
        case Fault("unreadable", said):
            return Explanation(
                f"An input cannot be read: {said}",
                f"Correct the file, or choose another. If it is right as it is, {_ASK_THE_AUTHOR}.",
            )
        case Fault("objection", said, place) if place:
            return Explanation(
                f"The job stopped at {place}: {_ended(said)}", f"Correct it.{set_aside}"
            )
        case Fault("objection", said):
            lead = "The job stopped: " if said[:1].islower() else ""
            return Explanation(
                lead + _ended(said), f"Change the files or the settings, and run it again.{sample}"
            )
        case Fault("error", said, place) if place:
            return Explanation(
                f"The job stopped at {place}, which the plugin could not use{_because(said)}",
                f"Correct it or, if it is right as it is, {_ASK_THE_AUTHOR}.{set_aside}",
            )
        case Fault("error", said):
            return Explanation(
                f"The plugin could not do its work with these files and settings{_because(said)}",
                f"Check them. If they are right, {_ASK_THE_AUTHOR}.{sample}",
            )
        case Fault("format", said):
            return Explanation(
                f"The result cannot be written in this format: {said}",
                f"Choose another under “Result format”. If none will do, {_ASK_THE_AUTHOR}.",
                "format",
            )
        case Fault("partitions", said):
            return Explanation(
                f"The result cannot be divided as you asked: {said}",
                "Change “Divide the result by these columns”, or clear it.",
                "partition_by",
            )
        case Fault("no good record"):
            return Explanation(
                "The plugin could not use a single record of one of its inputs.",
                "Check that it is the right file. Some of its records are listed below.",
            )
        case Fault("crash"):
            return Explanation(
                "Part of the job crashed each time that it was tried, perhaps for want of memory.",
                f"Try it on less data, or {_ASK_THE_AUTHOR}.",
            )
        case Fault("cluster"):
            return Explanation(
                "The computers that run jobs could not finish this one.",
                "Nothing shows that its files or settings are wrong. Run it again and, if it fails "
                "in the same way, send this page to whoever runs the cluster.",
            )
    return Explanation(
        "The job could not start." if report.status == "refused" else "The job could not finish.",
        f"Check its files and settings. If they are right, {_ASK_THE_AUTHOR}.",
    )


def _because(said: str) -> str:
    return f": {said}" if said else "."


def _ended(said: str) -> str:
    return f"{said}." if said[-1:].isalnum() else said
