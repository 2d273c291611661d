"""Which names in a project's root a Python build backend takes for its packages.

An editable install maps only those that it found, and setuptools refuses to guess among several.
"""

import re
from collections.abc import Collection

# Usual names that setuptools passes over.
_OTHER_DIRECTORY = re.compile(
    r"_.*|(unit_?)?tests?|docs?|documentation|examples?|scripts|tools|utils?|bench(marks?)?|bin|ci|news|requirements"
)
_OTHER_MODULE = re.compile(r"_.*|setup|conftest|tests?|examples?|build|noxfile|tasks|manage|bench(marks?)?")


def discovered_packages(paths: Collection[str]) -> set[str]:
    """Single modules count only where there is no package, and nothing does beside a `src` directory."""
    directories = {path.partition("/")[0] for path in paths if "/" in path}
    if "src" in directories:
        return set()
    packages = {f"{name}/" for name in directories if name.isidentifier() and not _OTHER_DIRECTORY.fullmatch(name)}
    modules = (path.removesuffix(".py") for path in paths if "/" not in path and path.endswith(".py"))
    return packages or {f"{name}.py" for name in modules if name.isidentifier() and not _OTHER_MODULE.fullmatch(name)}
