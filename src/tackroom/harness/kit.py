"""The public building blocks for a custom harness."""

from tackroom.core.harness import Clear as Clear
from tackroom.core.harness import Summarise as Summarise
from tackroom.core.harness import Use as Use
from tackroom.core.model import Prompt as Prompt
from tackroom.core.sandbox import SandboxHandle as SandboxHandle
from tackroom.core.tool import CallContext as CallContext
from tackroom.core.tool import Intent as Intent
from tackroom.core.tool import Tool as Tool
from tackroom.core.tool import ToolResult as ToolResult
from tackroom.core.tool import ToolSpec as ToolSpec
from tackroom.harness.base import Harness as Harness
from tackroom.harness.tools import BUILT_IN as BUILT_IN
from tackroom.harness.tools.base import BuiltIn as BuiltIn
from tackroom.harness.tools.base import Unable as Unable
