"""Decides a call before it is traced, with the help of models of its time and memory."""

# ruff: noqa: F401
from jaxmg._planning.arg_spec import REPLICATED, ArgSpec, only_if
from jaxmg._planning.cost_model import Costs, Footprint, Routine, Speed, Traffic
from jaxmg._planning.plan import Plan
from jaxmg._planning.planner import make_plan
from jaxmg._planning.resolve import Specs
