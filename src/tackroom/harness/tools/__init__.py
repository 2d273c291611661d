"""The built-in tools. Each result is bounded, and worded for a model that must act on it."""

from tackroom.harness.tools.base import BuiltIn
from tackroom.harness.tools.commands import JOB, SHELL
from tackroom.harness.tools.conversation import ASK_USER, PLAN
from tackroom.harness.tools.reading import READ, SEARCH
from tackroom.harness.tools.web import FETCH
from tackroom.harness.tools.writing import EDIT, WRITE

BUILT_IN: dict[str, BuiltIn] = {
    tool.name: tool for tool in (SHELL, READ, WRITE, EDIT, SEARCH, JOB, ASK_USER, FETCH, PLAN)
}
