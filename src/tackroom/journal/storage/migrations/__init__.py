"""The numbered migrations, which SQLite and PostgreSQL share. The highest number is the store's format.

Beside `0002_control.sql` there may be a `0002_control.sqlite.sql` or a `0002_control.postgresql.sql`, for what only one
of them can say. Data that SQL cannot convert is converted in Python, after the scripts and in their transaction.
"""

from collections.abc import Callable
from pathlib import Path

from tackroom.core.errors import StoreError
from tackroom.core.frozen import frozen
from tackroom.journal.storage.database import Dialect, Transaction
from tackroom.journal.storage.migrations.format_4 import convert_to_format_4
from tackroom.journal.storage.migrations.format_7 import convert_to_format_7
from tackroom.journal.storage.migrations.format_8 import convert_to_format_8

_DIRECTORY = Path(__file__).parent
_CONVERSIONS = {4: convert_to_format_4, 7: convert_to_format_7, 8: convert_to_format_8}


@frozen
class Migration:
    """One step to the format `number`."""

    number: int
    script: str
    convert: Callable[[Transaction], None] | None


def migrations_after(version: int, dialect: Dialect, label: str) -> list[Migration]:
    """The migrations that a store of this format lacks. `label` names the store in an error."""
    shared = sorted(path for path in _DIRECTORY.glob("*.sql") if len(path.suffixes) == 1)
    if version > len(shared):
        raise StoreError(
            f"{label} has format {version}, and this tackroom reads up to {len(shared)}. "
            "Upgrade tackroom to open it. It is left as it is."
        )
    missing = []
    for number, path in enumerate(shared[version:], start=version + 1):
        parts = (path, path.with_suffix(f".{dialect}.sql"))
        script = "".join(each.read_text("utf-8") for each in parts if each.exists())
        missing.append(Migration(number, script, _CONVERSIONS.get(number)))
    return missing
