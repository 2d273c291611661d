"""Loading the price tables, and their order of precedence.

There are three: one that the user fetched with `tackroom prices update`, the installed genai-prices, and the shipped
`prices.json`. The newest comes first. genai-prices takes longer to import than the rest of start-up together, so the
shipped table holds its common models, and a newer release is converted once and cached.

A budget rests on these, so they come only from the installation and from tackroom's home, which no sandbox can see.
"""

import json
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from tackroom.core.errors import Hint, UsageError
from tackroom.core.util.durability import sync_descriptor
from tackroom.core.util.home import tackroom_home
from tackroom.models.price_format import PriceRow, PriceTable

SHIPPED = Path(__file__).with_name("prices.json")
_FORMAT = 1


def updated_path() -> Path:
    return tackroom_home() / "prices" / "updated.json"


def find_row(price_list: str, model: str) -> PriceRow | None:
    """Return a model's row from the table with the highest precedence that has one."""
    found = next(filter(None, (row_in(table, price_list, model) for table in _tables())), None)
    shipped = row_in(_shipped(), price_list, model)
    # A fetched list does not say how old it is. One that lacks a change of price which the release knows is older.
    if found and shipped and max(shipped["prices"]) > max(found["prices"]):
        return shipped
    return found


def row_in(table: PriceTable, price_list: str, model: str) -> PriceRow | None:
    name = model.lower()
    lists = [table["lists"].get(each, {}) for each in (price_list, *table["fallbacks"].get(price_list, ()))]
    # Gateways write a date without the dashes that OpenAI gives it.
    for spelling in dict.fromkeys((name, re.sub(r"-(20\d\d)(\d\d)(\d\d)(?=[-:]|$)", r"-\1-\2-\3", name))):
        for rows in lists:
            if spelling in rows:
                return rows[spelling]
            for row in rows.values():
                if _matches(row.get("match", {}), spelling):
                    return row
    return None


def newest_release() -> str:
    return max(_installed_release(), _shipped()["genai_prices"], key=_version_key)


@cache
def library_table() -> PriceTable:
    from genai_prices.data_snapshot import get_snapshot

    from tackroom.models.price_data import table_of

    return table_of(get_snapshot().providers, _installed_release())


def save(table: PriceTable, path: Path) -> None:
    """Write a table atomically, so that no reader finds it half written."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".new")
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            json.dump({"version": _FORMAT, "table": table}, file)
            file.flush()
            sync_descriptor(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _tables() -> Iterator[PriceTable]:
    """Yield the tables in order of precedence. Each is read only if those before it lack the model."""
    updated = _updated()
    if updated and _version_key(updated["genai_prices"]) >= _version_key(newest_release()):
        yield updated
    if _version_key(_installed_release()) > _version_key(_shipped()["genai_prices"]):
        yield _newer_library()
        yield _shipped()
    else:
        yield _shipped()
        yield library_table()
    if updated:
        yield updated


@cache
def _shipped() -> PriceTable:
    table: PriceTable = json.loads(SHIPPED.read_bytes())
    return table


def _updated() -> PriceTable | None:
    path = updated_path()
    try:
        return _load(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        problem = error.strerror or "it is not readable"
    except ValueError as error:
        problem = str(error)
    # To go on with older prices would loosen a budget unseen.
    raise UsageError(f"Cannot use the prices in {path}: {problem}.", Hint("Remove the file, or run", "prices update"))


def _newer_library() -> PriceTable:
    path = updated_path().with_name("installed.json")
    with suppress(OSError, ValueError):
        saved = _load(path)
        if saved["genai_prices"] == _installed_release():
            return saved
    table = library_table()
    with suppress(OSError):
        save(table, path)
    return table


def _load(path: Path) -> PriceTable:
    status = path.stat()
    # tackroom writes it for its owner alone. A file that came with a checkout or an archive seldom is.
    if status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise ValueError("it is open to other users, so tackroom did not write it")
    return _parse_saved(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=2)
def _parse_saved(path: Path, stamp: tuple[int, ...]) -> PriceTable:
    """Parse a saved table. With `stamp` in the cache's key, a server that runs for weeks sees an update."""
    with suppress(ValueError, LookupError, TypeError):
        saved = json.loads(path.read_bytes())
        table: PriceTable = saved["table"]
        if saved["version"] == _FORMAT and PriceTable.__required_keys__ <= set(table):
            return table
    raise ValueError("it is damaged, or from a newer tackroom")


@cache
def _installed_release() -> str:
    from importlib.metadata import version

    return version("genai-prices")


def _version_key(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:3]]


def _matches(clause: dict[str, Any], name: str) -> bool:
    match clause:
        case {"any": clauses}:
            return any(_matches(each, name) for each in clauses)
        case {"all": clauses}:
            return all(_matches(each, name) for each in clauses)
        case {"equals": str(text)}:
            return name == text.lower()
        case {"starts_with": str(text)}:
            return name.startswith(text.lower())
        case {"ends_with": str(text)}:
            return name.endswith(text.lower())
        case {"contains": str(text)}:
            return text.lower() in name
        case {"regex": str(pattern)}:
            return re.search(pattern, name) is not None
    return False
