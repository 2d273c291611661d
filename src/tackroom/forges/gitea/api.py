"""Gitea's paths and its paging."""

from collections.abc import Callable
from typing import TypeVar

from tackroom.forges.errors import ForgeError
from tackroom.forges.gitea.shapes import Identified
from tackroom.forges.http import MOST_ITEMS, ForgeHttp, Query, Reply
from tackroom.forges.wire import segment

T = TypeVar("T", bound=Identified)
_PAGE_SIZE = 50


def repository_path(repository: str) -> str:
    owner, _, name = repository.partition("/")
    if "/" in name or {owner, name} & {"", ".", ".."}:
        raise ForgeError(f"{repository!r} is not a repository of Gitea's, which are named OWNER/NAME.")
    return f"/repos/{segment(owner)}/{segment(name)}"


async def get_whole(http: ForgeHttp, kind: type[T], path: str) -> list[T]:
    """A list that has no pages, in the order of its ids."""
    return sorted(_items(http, kind, await http.request("GET", path)), key=lambda item: item.id)


async def get_paged(http: ForgeHttp, kind: type[T], path: str, query: Query | None = None) -> list[T]:
    """Every page of a list, in the order of its ids."""
    return await collect_pages(http, path, query or {}, lambda reply: _items(http, kind, reply))


async def collect_pages(http: ForgeHttp, path: str, query: Query, items_in: Callable[[Reply], list[T]]) -> list[T]:
    """Read pages until one brings nothing new.

    Nothing else tells the last page: a server may cap `limit`, many lists have no `Link` header, and a timeline's
    count is only that of its page. Timelines and reviews also drop items after they are cut into pages, so a page in
    the middle can be empty. Those two come whole when no page is named, so the first request names none.
    """
    items: dict[int, T] = {}
    asked = {**query, "limit": _PAGE_SIZE}
    page = 1
    while len(items) <= MOST_ITEMS:
        found = {item.id: item for item in items_in(await http.request("GET", path, query=asked))}
        if found.keys() <= items.keys():
            return [items[key] for key in sorted(items)]
        items |= found
        page += 1
        asked["page"] = page
    raise http.too_long(path)


def is_refusal(error: ForgeError) -> bool:
    """The token may not see it, or this version does not have it. A rate limit is no refusal."""
    return type(error) is ForgeError and error.status in (403, 404, 405)


def _items(http: ForgeHttp, kind: type[T], reply: Reply) -> list[T]:
    return http.parse(list[kind] | None, reply) or []  # type: ignore[valid-type, arg-type]
