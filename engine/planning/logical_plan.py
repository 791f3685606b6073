"""Moved: import it from its new place."""

from cartwheel.engine.api.logical_plan import PlanNode

Node = PlanNode
