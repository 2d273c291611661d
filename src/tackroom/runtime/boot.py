"""Getting the supervisor into a sandbox, down its pipe.

Each module goes as source and as bytecode. Compiling would slow each start, so a Python of the host's own version takes
the bytecode. A module is loaded when it is first imported, so a feature that is not used costs nothing.
"""

import functools
import marshal
import pkgutil
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec

from tackroom.runtime import supervisor

# Python 3.8 reads no later form.
_MARSHAL_VERSION = 4

_LOADER = """\
import marshal, sys
size, text = int(sys.argv[1]), b""
with open(0, "rb", buffering=0, closefd=False) as pipe:
    while len(text) < size:
        text += pipe.read(size - len(text)) or sys.exit(1)
version, modules = marshal.loads(text)
class Importer:
    def find_spec(self, name, *_):
        return type(sys.__spec__)(name, self, is_package="." not in name) if name in modules else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        source, code = modules[module.__name__]
        same = version == (sys.implementation.cache_tag, sys.hexversion)
        exec(marshal.loads(code) if same else compile(source, module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Importer())
from supervisor.main import main
main()
"""


def arguments() -> tuple[str, ...]:
    """For the sandbox's Python, which then expects `program` on its input."""
    return ("-I", "-S", "-B", "-X", "utf8", "-c", _LOADER, str(len(program())))


@functools.cache
def program() -> bytes:
    names = ["", *(f".{module.name}" for module in pkgutil.iter_modules(supervisor.__path__))]
    modules = {f"supervisor{name}": _source_and_code(supervisor.__name__ + name) for name in names}
    return marshal.dumps(((sys.implementation.cache_tag, sys.hexversion), modules), _MARSHAL_VERSION)


def _source_and_code(name: str) -> tuple[str | None, bytes]:
    spec = find_spec(name)
    assert spec and isinstance(spec.loader, SourceFileLoader)
    return spec.loader.get_source(name), marshal.dumps(spec.loader.get_code(name))
