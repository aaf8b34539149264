"""Templates: JSON whose strings may hold a pure subset of CEL inside `${{ }}`."""

from tickseal.program.expressions.check import Checked, Fault, check_template, steps_read, variables_read
from tickseal.program.expressions.faults import ExpressionError
from tickseal.program.expressions.template import Template, compile_template

__all__ = [
    "Checked",
    "ExpressionError",
    "Fault",
    "Template",
    "check_template",
    "compile_template",
    "steps_read",
    "variables_read",
]
