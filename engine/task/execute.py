"""Executes one assignment. The same code runs in a task process and on the `inline` cluster."""

import errno
import importlib
import sys
import time
import traceback
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from cartwheel.engine.child_processes import begin_task, check_no_count_was_lost
from cartwheel.engine.counters import Counting
from cartwheel.engine.errors import MACHINE_ERRORS, NotStarted, StepError, explain
from cartwheel.engine.faults import fault_of
from cartwheel.engine.planning.driver import plan_round
from cartwheel.engine.program import Program
from cartwheel.engine.progress import Meter
from cartwheel.engine.read_only import LENT_FOLDER, check_side_files, lent_inputs
from cartwheel.engine.readers.input_stream import Fetch
from cartwheel.engine.serialization.closure_files import load_program
from cartwheel.engine.serialization.for_pools import teach_multiprocessing
from cartwheel.engine.serialization.identity import digest_of
from cartwheel.engine.serialization.pickler import dumps
from cartwheel.engine.serialization.results import pickle_for_client
from cartwheel.engine.shuffle.run_file import BUFFER_BYTES, DamagedRun, Run
from cartwheel.engine.steps.pacer import TakeTurns
from cartwheel.engine.task.map_chain import MapChain
from cartwheel.engine.task.sinks import (
    CheckedOutput,
    ChunkOutput,
    Output,
    PartOutput,
    RowsOutput,
    SortedOutput,
    StoredOutput,
)
from cartwheel.engine.task.slices import located
from cartwheel.engine.task.sources import read_input
from cartwheel.engine.writers.base import writer_for
from cartwheel.model.execution.failures import (
    Crash,
    JobError,
    JobRejected,
    TaskFailure,
    TaskFailureError,
)
from cartwheel.model.execution.plan import Plan
from cartwheel.model.execution.results import Samples, TaskMetrics, TaskResult
from cartwheel.model.execution.task_protocol import LocalAssignment
from cartwheel.model.execution.tasks import PlanTask, Shuffle, StageTask
from cartwheel.model.job.environment import PluginModule
from cartwheel.model.job.formats import OLDEST_VERSIONS, PAIRS
from cartwheel.model.job.request import SIDE_FILES

# Well-known modules whose package has another name. A package of the same name may be a stranger's.
_PROJECT_NAMES = {
    "PIL": "pillow",
    "backports": "backports.zstd",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "grpc": "grpcio",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "PyYAML",
}
_PATH_IS_GONE = (
    "A path from Paths is alone in its folder, and lasts only while the maps of the stage that "
    "reads it are at work on it. A step that reserves something begins a new stage unless it "
    "comes straight after read, so pass such a step the file's contents"
)


def execute(
    local: LocalAssignment, meter: Meter, fetch: Fetch, take_turns: TakeTurns
) -> Plan | TaskResult:
    """Run the task. What the user's code raises passes through, noting its record or key."""
    task = local.assignment.task
    teach_multiprocessing()
    begin_task(Path(local.output).parent)
    outcome: Plan | TaskResult
    if isinstance(task, PlanTask):
        outcome = plan_round(local.assignment.attempt.job, task, Path(local.output).parent)
    else:
        outcome = _run_task(task, local, meter, fetch, take_turns)
    check_side_files()
    check_no_count_was_lost()
    return outcome


def failure_of(error: BaseException, plugin: PluginModule) -> TaskFailure:
    """Sort an exception from `execute` by its remedy, and explain it."""
    if isinstance(error, TaskFailureError):
        return error.failure
    cause = users_exception(error)
    fault = fault_of(cause, plugin)
    if cause is not error or isinstance(error, StepError):
        return JobRejected(explain(cause) + _how_to_declare(cause, plugin), fault)
    if isinstance(error, DamagedRun):
        return Crash(f"a spill file on the worker's disk is damaged: {error}")
    if isinstance(error, OSError) and error.errno in MACHINE_ERRORS:
        # A read-only disk is the machine's fault, but the side files are mounted so on purpose.
        if error.errno == errno.EROFS and SIDE_FILES in str(error):
            return JobError(explain(error), fault)
        return Crash(explain(error))
    if LENT_FOLDER in (explained := explain(error)) and isinstance(error, FileNotFoundError):
        return JobError(f"{explained}\n\n{_PATH_IS_GONE}", fault)
    advice = _how_to_declare(error, plugin) + _if_pyarrow_is_too_old(error)
    return JobError(explained + advice, fault)


def users_exception(error: BaseException) -> BaseException:
    """Return an exception from `execute` as the user's code raised it."""
    return error.__cause__ if isinstance(error, NotStarted) and error.__cause__ else error


def _how_to_declare(error: BaseException, plugin: PluginModule) -> str:
    if not isinstance(error, ModuleNotFoundError) or not error.name or "." in error.name:
        return ""
    declaration = plugin.dependency_hint.replace("NAME", _PROJECT_NAMES.get(error.name, error.name))
    return (
        f"\n\nThe job's venv has no module {error.name}. "
        f"If it comes from a package, declare that {declaration}"
    )


def _if_pyarrow_is_too_old(error: BaseException) -> str:
    """A job may pin a version that is too old for some of what we do, and learns of it here."""
    version = getattr(sys.modules.get("pyarrow"), "__version__", "")
    major, oldest = version.partition(".")[0], OLDEST_VERSIONS["pyarrow"]
    modules = [f.f_globals.get("__name__", "") for f, _ in traceback.walk_tb(error.__traceback__)]
    callers = [module for module in modules if not module.startswith("pyarrow")]
    is_ours = bool(callers) and callers[-1].startswith("cartwheel.")
    if is_ours and major.isdecimal() and int(major) < int(oldest):
        return f"\n\nThe job has pyarrow {version}. Cartwheel needs pyarrow>={oldest}"
    return ""


def _run_task(
    task: StageTask, local: LocalAssignment, meter: Meter, fetch: Fetch, take_turns: TakeTurns
) -> TaskResult:
    started = time.time()
    if isinstance(task.source, Shuffle):
        slices = tuple(located(part, task.source.keys, meter) for part in local.slices)
        local = replace(local, slices=slices)
    importlib.import_module(local.assignment.environment.plugin.module)
    program: Program = load_program(task.program, Path(local.output).parent)
    with ExitStack() as stack:
        counters = stack.enter_context(Counting())
        file = stack.enter_context(open(local.output, "x+b", BUFFER_BYTES))
        output = stack.enter_context(closing(_open_output(file, program, task, local, stack)))

        stack.callback(meter.close)
        stack.callback(lent_inputs.clear)
        maps = MapChain(program, task, local, output.sink, meter, take_turns, stack)
        reading = read_input(maps, program, task, local, meter, fetch)
        records_in = reading.groups.values if reading.groups else maps.sink.added
        maps.close()
        if maps.skipper is not None:
            records_in = maps.skipper.good_records
        output.finish()
        if program.writing.chunk_names is not None:
            records_in = output.records  # the rows, not the chunks that held them

        file.flush()
        seed = local.assignment.attempt.task
        samples = Run(file).sample(task.samples, seed) if program.outgoing else ()
        metrics = TaskMetrics(
            started=started,
            ended=time.time(),
            records_in=records_in,
            bytes_in=reading.size,
            records_combined=output.records_combined,
            spills=output.spills,
            bytes_spilled=output.bytes_spilled,
            groups=reading.groups,
            empty_rows=meter.empty_rows,
            values_out=output.values,
            working_s=meter.working_s,
            warm_up_s=meter.warm_up_s,
        )
        return TaskResult(
            size=output.size,
            checksum=output.checksum,
            samples=Samples.of(samples),
            counters=dict(counters),
            records_out=output.records,
            largest_block=output.largest_block,
            metrics=metrics,
            rejects=reading.rejects(maps),
            rest=reading.rest,
            spread=output.spread,
            column_types=output.column_types,
            packed=None if output.packed is None else tuple(output.packed),
            findings=_findings_of(output, program, meter),
            rows=bytes(output.rows) if isinstance(output, RowsOutput) else b"",
        )


def _findings_of(output: Output, program: Program, meter: Meter) -> dict[str, bytes]:
    found: dict[str, object] = {}
    if program.reports_input_types and meter.input_schemas:
        from cartwheel.engine.tables.arrow_types import input_schema

        found = {repr(schema): schema for schema in map(input_schema, meter.input_schemas)}
    found |= output.findings()
    return {digest_of(identity): dumps(finding) for identity, finding in found.items()}


def _open_output(
    file: BinaryIO, program: Program, task: StageTask, local: LocalAssignment, stack: ExitStack
) -> Output:
    if program.outgoing is not None:
        run = SortedOutput(file, program.outgoing().grouping, task.options.memory, local.scratch)
        return ChunkOutput(run, program.writing) if task.output_kind == "chunks" else run
    if task.output_kind == "chunks":
        if writer_for(program.writing).names_columns:
            return ChunkOutput(StoredOutput(file), program.writing)
        return CheckedOutput(file, program.writing)
    if task.output_kind != "parts":
        return StoredOutput(file) if task.output_kind == "runs" else RowsOutput()
    if program.writing.format == PAIRS.name:
        pickle_for_client(local.assignment.environment, until=stack)
    number = local.assignment.attempt.task
    writing = replace(program.writing, layout=task.layout or program.writing.layout)
    durable = task.staging is not None
    if writing.partition_by or writing.part_rows:
        from cartwheel.engine.task.packed_parts import PackedChunks, PackedPairs

        packing = PackedPairs if writing.chunk_names is None else PackedChunks
        return packing(file, writing, durable)
    return PartOutput(file, writing, number, durable)
