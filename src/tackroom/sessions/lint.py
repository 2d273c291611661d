"""Mistakes in rules and contracts, found before any session starts."""

from collections.abc import Sequence

from tackroom.core.errors import UsageError
from tackroom.core.globs import glob_problem
from tackroom.core.rules import Rule
from tackroom.core.tool import Tool
from tackroom.policy.lint import check_rules


def lint_rules(rules: Sequence[Rule], functions: Sequence[Tool] = ()) -> None:
    if rules:
        from tackroom.harness.tools import BUILT_IN

        specs = [tool.spec for tool in (*BUILT_IN.values(), *functions)]
        check_rules(rules, {spec.name: spec.parameters.get("properties", {}) for spec in specs})


def lint_contract(checks: Sequence[str], protect: Sequence[str]) -> None:
    if not all(check.strip() for check in checks):
        raise UsageError("A check is empty, and would always pass. Give a command, such as 'pytest -q'.")
    for pattern in protect:
        if problem := glob_problem(pattern):
            raise UsageError(f"The protected path '{pattern}' can never match: {problem}.")
