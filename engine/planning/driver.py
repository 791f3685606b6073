"""Runs a job's flow, which pauses at each `collect` until the master has brought the pairs."""

import io
import queue
import re
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from cartwheel.engine.api.flow import Data
from cartwheel.engine.api.logical_plan import LogicalPlan, PlanNode
from cartwheel.engine.api.plugin_loader import describe, prepare_flow
from cartwheel.engine.counters import Counting
from cartwheel.engine.errors import NotStarted, PluginError, brief
from cartwheel.engine.kernel import IS_NATIVE, BlockWriter
from cartwheel.engine.planning.outputs import OutputPlanner
from cartwheel.engine.planning.stage_planner import Planner
from cartwheel.engine.shuffle.run_file import framed, read_pair_blocks
from cartwheel.model import wire
from cartwheel.model.execution.failures import Crash, JobRejected, TaskFailureError
from cartwheel.model.execution.plan import Plan, Target
from cartwheel.model.execution.tasks import CollectResult, PlanTask
from cartwheel.model.job.formats import PAIRS
from cartwheel.model.job.outputs import objection_to_replacing
from cartwheel.model.limits import LIMITS, MiB

_OUTPUT_NAME = re.compile(r"[^\W_][\w .=-]{0,99}")

_paused: dict[str, "_Driver"] = {}


class _Abandoned(BaseException):
    """Unwinds a paused flow whose job is over."""


def plan_round(job: str, task: PlanTask, folder: Path) -> Plan:
    """Plan the job's next round. A new driver replays the earlier ones from their results."""
    driver = _paused.get(job)
    if driver is not None and driver.rounds == task.round and len(task.collect_results) == 1:
        plan = driver.resume(task.collect_results[-1])
    elif len(task.collect_results) < task.round:
        raise TaskFailureError(Crash("the process that ran its earlier rounds is gone"))
    else:
        abandon(job)
        try:
            if task.request.purpose == "describe":
                return Plan(0, (), (), True, (), {}, IS_NATIVE, describe(task.request))
            driver = _paused[job] = _Driver(task, folder)
        except BaseException as error:
            raise NotStarted from error
        for collected in ((), *task.collect_results):
            plan = driver.resume(collected)
    if plan.is_last:
        abandon(job)
    return plan


def abandon(job: str) -> None:
    if driver := _paused.pop(job, None):
        driver.collect_results.put(None)


class _Driver:
    """Runs a flow in a thread of its own, which takes turns with the caller."""

    def __init__(self, task: PlanTask, folder: Path) -> None:
        self._request = task.request
        self._logical_plan = LogicalPlan(self._collect, task.request)
        self._planner = Planner(task.request, task.slots, folder, self._logical_plan)
        self._plans: queue.SimpleQueue[Plan | BaseException] = queue.SimpleQueue()
        self.collect_results: queue.SimpleQueue[CollectResult | None] = queue.SimpleQueue()
        self._counters: Counter[str] = Counter()
        self.rounds = 0
        flow = prepare_flow(task.request, self._logical_plan)
        self._thread = threading.Thread(target=self._run, args=[flow], daemon=True)
        self._thread.start()

    def resume(self, collected: CollectResult) -> Plan:
        if not self._thread.is_alive():
            raise PluginError("Flow ended sooner when it was run again. Make it deterministic")
        with Counting() as counted:
            self.collect_results.put(collected)
            plan = self._plans.get()
        if isinstance(plan, BaseException):
            raise plan
        self.rounds += 1
        self._counters.update(counted)
        return replace(plan, counters=dict(self._counters))

    def _run(self, flow: Callable[[], Any]) -> None:
        try:
            self._wait()
            outputs = self._outputs(flow())
            if objection := objection_to_replacing(self._request.earlier_outputs, outputs):
                raise TaskFailureError(JobRejected(objection))
            writing = OutputPlanner(self._request, self._planner)
            self._send(writing.targets(outputs, self._find_columns), is_last=True)
        except BaseException as error:
            self._plans.put(error)

    def _find_columns(self, stages: tuple[int, ...]) -> list[list[bytes]]:
        self._send([Target("", stages)], is_last=False)
        return [wire.decode(found, list) for found in self._wait()]

    def _collect(self, node: PlanNode, limit: int | None) -> list[tuple[Any, Any]]:
        if threading.current_thread() is not self._thread:
            raise PluginError("collect() may be called only by Flow itself, not by another thread")
        stages = self._planner.collecting(node, limit)
        self._send([Target("", stages, limit=limit)], is_last=False)
        pairs = []
        for part in self._wait():
            for block in read_pair_blocks(io.BytesIO(part), 0, len(part)):
                pairs += block
        return pairs[:limit]

    def _send(self, targets: list[Target], *, is_last: bool) -> None:
        first = self._planner.first_stage
        kept = () if is_last else self._planner.kept()
        stages = self._planner.take_stages()
        self._plans.put(Plan(first, stages, tuple(targets), is_last, kept, {}, IS_NATIVE))

    def _wait(self) -> CollectResult:
        collected = self.collect_results.get()
        if collected is None:
            raise _Abandoned
        return collected

    def _outputs(self, returned: object) -> dict[str, Data]:
        if not isinstance(returned, dict):
            return {"": self._as_data(returned)}
        for name in returned:
            if not (isinstance(name, str) and _OUTPUT_NAME.fullmatch(name)):
                raise PluginError(
                    f"Flow returned a dict, so each key names an output folder, and {brief(name)} "
                    "cannot. To return its pairs, write list(the_dict.items())"
                )
        if len({name.casefold() for name in returned}) != len(returned) or not returned:
            raise PluginError("Flow must return at least one output, named apart by more than case")
        destination = self._request.destination
        takes_several = destination.is_folder if destination else self._request.format == PAIRS.name
        if not takes_several and self._request.purpose == "run":
            raise PluginError(f"Flow has the outputs {', '.join(returned)}. Name a folder with -o")
        return {name: self._as_data(output) for name, output in returned.items()}

    def _as_data(self, output: object) -> Data:
        if isinstance(output, Data):
            return output
        if not isinstance(output, list):
            raise PluginError(
                f"Flow must return a Data, a list of pairs, or a dict of these, not {brief(output)}"
            )
        blocks: list[bytes] = []
        writer = BlockWriter(lambda block: blocks.append(framed(block)))
        writer.add_pairs(output)
        writer.flush()
        if sum(map(len, blocks)) > LIMITS.collected_bytes:
            limit = LIMITS.collected_bytes // MiB
            raise PluginError(f"a list that Flow returns may take {limit} MiB. Return a Data")
        return Data(
            self._logical_plan, self._logical_plan.add(PlanNode("pairs", pairs=b"".join(blocks)))
        )
