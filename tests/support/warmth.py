"""What the parent of `forking`'s processes loads. Nothing here may depend on a test's folder or environment."""

import gc
import importlib
from dataclasses import is_dataclass

from tackroom.cli.app import build_app
from tackroom.contract.originals import layouts
from tackroom.harness import tools
from tackroom.journal import codec
from tackroom.journal.events import KINDS
from tackroom.runtime.sandbox import handshake

_OURS = """
    client.service cli.render.live config.load harness.skills manifest.load
    models.wire.backend policy.shell runtime.backends.bubblewrap.backend sessions.assembly.retrieval
    sessions.assembly.sandbox_environment sessions.attachments sessions.runner sessions.records.lookup
    sessions.review.changes sessions.local_service steps.network workflows.next_step
    cli.review contract.judging models.script_file runtime.workspace.check_clones
"""
_OTHERS = "docstring_parser jsonschema platformdirs tests.crash.workflow_scenario tests.support.forking"

for name in (*(f"tackroom.{name}" for name in _OURS.split()), *_OTHERS.split()):
    importlib.import_module(name)
for kind in KINDS:
    codec._adapter(*kind)
_ = [tool.spec for tool in tools.BUILT_IN.values()]
build_app()
handshake.program()
layouts.matches((*layouts.TESTS, *layouts.CONFIGURATION, *layouts.LOADED_BY_RUNNERS), "a")
# A record's `__init__` is compiled when it is first looked up.
_ = [each.__init__ for each in gc.get_objects() if isinstance(each, type) and is_dataclass(each)]
# Otherwise a fork's first collection would touch, and so copy, every page.
gc.freeze()
