"""Fetching a newer price list. Only `tackroom prices update` does so, since a budget rests on it."""

import asyncio
import json
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urljoin

import aiohttp
from genai_prices.update_prices import DEFAULT_UPDATE_URL

from tackroom.core.errors import StoreError, UsageError
from tackroom.core.util.network import is_loopback
from tackroom.models.addresses import parse_address
from tackroom.models.price_data import table_of
from tackroom.models.price_format import PriceTable
from tackroom.models.price_tables import newest_release, save, updated_path
from tackroom.models.wire.connection import HttpConnection

_MAX_BYTES = 32 * 2**20
_TIMEOUT = aiohttp.ClientTimeout(connect=30, sock_read=30)
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 5


def update_prices(source: str | None, environ: Mapping[str, str]) -> int:
    """Store the price list from a URL or a file, and return its number of models. An invalid list is not stored."""
    source = source or DEFAULT_UPDATE_URL
    is_url = "://" in source
    content = asyncio.run(_download(source.strip(), environ)) if is_url else _read(Path(source))
    table = _parse_table(content)
    try:
        save(table, updated_path())
    except OSError as error:
        raise StoreError(f"Cannot write {updated_path()}: {error.strerror}. Check TACKROOM_HOME.") from None
    return sum(map(len, table["lists"].values()))


def _parse_table(content: bytes) -> PriceTable:
    if len(content) > _MAX_BYTES:
        raise UsageError(f"A price list may have {_MAX_BYTES // 2**20} MiB, and this is larger. Check --from.")
    try:
        published = json.loads(content)
        if isinstance(published, dict):
            published = published.get("providers")
        table = table_of(published, newest_release())
    except (ValueError, RecursionError):
        raise UsageError("That is not a price list in the JSON format of genai-prices. Nothing was changed.") from None
    if not any(table["lists"].values()):
        raise UsageError("That list has no sound price for any provider that tackroom knows. Nothing was changed.")
    return table


def _read(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            return file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give --from a file or a URL.") from None


async def _download(url: str, environ: Mapping[str, str]) -> bytes:
    # Redirects are followed by hand, since each hop must be encrypted and may have a proxy of its own.
    for _ in range(_MAX_REDIRECTS):
        address = parse_address(url, "--from")
        if address.scheme != "https" and not is_loopback(address.hostname or ""):
            raise UsageError("Anyone on the way could change prices that come over plain HTTP. Use https, or a file.")
        connection = HttpConnection(url, environ)
        try:
            async with connection.request("GET", url, headers={"User-Agent": "tackroom"}, timeout=_TIMEOUT) as response:
                if 200 <= response.status < 300:
                    return await _read_body(response)
                if response.status not in _REDIRECT_STATUSES or "Location" not in response.headers:
                    raise _fetch_error(f"{address.hostname} answered HTTP {response.status}")
                url = urljoin(url, response.headers["Location"])
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise _fetch_error(f"there was no answer from {address.hostname} ({type(error).__name__})") from None
    raise _fetch_error("its address redirects too often")


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _MAX_BYTES:
            break
    return bytes(body)


def _fetch_error(reason: str) -> UsageError:
    return UsageError(f"Cannot fetch the price list: {reason}. Try again, or download it and give --from the file.")
