"""Reads a job out of a plugin module, and checks it against what was submitted."""

import functools
import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from cartwheel.engine.api.columns import columns_from
from cartwheel.engine.api.flow import Data, Files
from cartwheel.engine.api.logical_plan import LogicalPlan, Traits, current_plan
from cartwheel.engine.api.plugin_options import (
    GivenOptions,
    check_known,
    describe_options,
    options_for,
)
from cartwheel.engine.api.shuffle_spec import Reduction, reduction_of
from cartwheel.engine.api.user_function import UserFunction, check_is_no_step, check_step
from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.readers.base import InputFormat
from cartwheel.engine.readers.lines import Lines
from cartwheel.engine.serialization.flow_closures import FlowCapture
from cartwheel.model.execution.plan import Description
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.job.request import SOLE_INPUT, JobRequest

_NEAR_MISSES = {
    "Map": {"map", "mapper"},
    "Reduce": {"reduce", "reducer"},
    "Combine": {"combine", "combiner"},
    "Partition": {"partition", "partitioner"},
    "SortValues": {"sortvalues", "sortvalue"},
}


def describe(request: JobRequest) -> Description:
    module = importlib.import_module(request.environment.plugin.module)
    inputs = tuple(_input_names(module))
    return Description(inspect.getdoc(module) or "", inputs, describe_options(_functions(module)))


def prepare_flow(request: JobRequest, plan: LogicalPlan) -> Callable[[], Any]:
    """Return the job's flow with its arguments bound. Map and Reduce make a flow of one shuffle."""
    module = importlib.import_module(request.environment.plugin.module)
    given = GivenOptions(request.params, request.side_files)
    check_known(_functions(module), given)
    inputs = [Files(plan, files) for files in _inputs(_input_names(module), request)]
    if not hasattr(module, "Flow"):
        data = _map_reduce(module, inputs[0], given)
        return lambda: data
    options = options_for(module.Flow, given)

    def flow() -> Any:
        current_plan.set(plan)
        with FlowCapture(request.environment.plugin.packages):
            return module.Flow(*inputs, **options)

    return flow


def _functions(module: ModuleType) -> list[Any]:
    """Return the functions whose keyword-only parameters are the job's options."""
    if hasattr(module, "Flow"):
        if rivals := [name for name in _NEAR_MISSES if hasattr(module, name)]:
            raise PluginError(f"the plugin defines both Flow and {rivals[0]}. Rename or remove one")
        if not callable(module.Flow):
            raise PluginError(f"Flow must be a function, not {brief(module.Flow)}")
        check_is_no_step("Flow", module.Flow)
        return [module.Flow]
    _refuse_near_misses(module)
    if not hasattr(module, "Map"):
        raise PluginError("the plugin has no Map. Add `def Map(source, line):`, or a Flow")
    if not hasattr(module, "Reduce"):
        raise PluginError(
            "the plugin has no Reduce. Add `def Reduce(key, values):`, "
            "or write `Reduce = None` for a map-only job"
        )
    return [getattr(module, name, None) for name in _NEAR_MISSES]


def _input_names(module: ModuleType) -> list[str]:
    flow = getattr(module, "Flow", None)
    if not callable(flow):
        return [SOLE_INPUT]
    parameters = inspect.signature(flow).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if defaulted := [p.name for p in positional if p.default is not p.empty]:
        raise PluginError(
            f"Flow's positional parameters are inputs. To make {defaulted[0]} an option, "
            f"put a * before it: `def Flow(..., *, {defaulted[0]}=...)`"
        )
    return [p.name for p in positional]


def _map_reduce(module: ModuleType, files: Files, given: GivenOptions) -> Data:
    # Tasks load the functions by name, so they need not be picklable. Loading here checks them.
    load_map = functools.partial(_load_map, module.__name__, given)
    function = load_map()
    traits = Traits.of(function, is_named=False)
    data = files.read(getattr(module, "Input", Lines()))._mapped(function, traits, load_map)
    if module.Reduce is not None:
        load_reduction = functools.partial(_load_reduction, module.__name__, given)
        traits = Traits.of(UserFunction(module.Reduce), is_named=False)
        data = data._reduced("reduce", load_reduction(), traits, load=load_reduction)
    for name in ("Combine", "Partition", "SortValues"):
        if module.Reduce is None and getattr(module, name, None):
            raise PluginError(f"{name} has no effect when Reduce is None. Remove one of them")
    return Data(data._plan, data._node, columns_from(getattr(module, "Columns", ())))


def _load_map(module_name: str, given: GivenOptions) -> UserFunction:
    target = importlib.import_module(module_name).Map
    check_step("Map", target, "source", "record", takes_batches=True)
    return UserFunction(target, options_for(target, given))


def _load_reduction(module_name: str, given: GivenOptions) -> Reduction:
    module = importlib.import_module(module_name)

    def part(name: str) -> UserFunction | None:
        target = getattr(module, name, None)
        return UserFunction(target, options_for(target, given)) if target else None

    reduce = UserFunction(module.Reduce, options_for(module.Reduce, given))
    sort_values = getattr(module, "SortValues", None) is True or part("SortValues")
    return reduction_of(reduce, part("Combine"), part("Partition"), sort_values)


def _refuse_near_misses(module: ModuleType) -> None:
    has_map = hasattr(module, "Map")
    names = _NEAR_MISSES if has_map else _NEAR_MISSES | {"Flow": {"flow"}}
    for name, item in vars(module).items():
        if isinstance(item, InputFormat) and has_map and not hasattr(module, "Input"):
            raise PluginError(f"the plugin defines {name} but no Input. Rename it to Input")
        spelling = name[:1] + name[1:].replace("_", "")
        for proper, misses in names.items():
            is_near_miss = spelling.lower() in misses and not hasattr(module, proper)
            if is_near_miss and _could_be_part(name, item, module):
                raise PluginError(
                    f"the plugin defines {name} but no {proper}. Rename it to {proper}, "
                    f"or to _{name} if it is only a helper"
                )


def _could_be_part(name: str, item: object, module: ModuleType) -> bool:
    """Return whether it may be meant as Map, Reduce or the like. An imported `reduce` is not."""
    is_foreign = getattr(item, "__module__", None) != module.__name__
    is_imported = is_foreign and getattr(item, "__name__", "") == name
    return item is True or (callable(item) and not is_imported)


def _inputs(names: list[str], request: JobRequest) -> list[tuple[InputFile, ...]]:
    given = dict(request.inputs)
    if len(names) == 1 and list(given) == [SOLE_INPUT]:
        return [given[SOLE_INPUT]]
    if set(given) == set(names):
        return [given[name] for name in names]
    if not names:
        raise PluginError("the flow takes no inputs. Leave them out, or give Flow a parameter")
    if len(names) == 1:
        raise PluginError("the plugin takes one input. Give its files, folders or globs as INPUT")
    usage = " ".join(f"-i {name}=PATH" for name in names)
    raise PluginError(f"the flow takes {len(names)} inputs. Give them as: {usage}")
