"""A kernel file's launch plan: parsing it, and turning it into numbers for one signature. Free of torch."""

from gpu_runner.plan.errors import PlanError
from gpu_runner.plan.resolve import Resolved, constants, resolve, translation_unit, variants
from gpu_runner.plan.schema import Plan, kernel_hash, parse_plan

__all__ = [
    "Plan",
    "PlanError",
    "Resolved",
    "constants",
    "kernel_hash",
    "parse_plan",
    "resolve",
    "translation_unit",
    "variants",
]
