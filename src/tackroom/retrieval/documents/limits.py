"""The sizes past which a document is refused."""

from tackroom.retrieval.documents.content import TooMuchText, UnreadableDocument

MAX_FILE_BYTES = 64 * 2**20
MAX_HTML_BYTES = 8 * 2**20
MAX_UNPACKED_BYTES = 256 * 2**20
# Of what an Office file unpacks to, the part that is parsed. In memory it takes tens of times as much.
MAX_XML_BYTES = 64 * 2**20
MAX_PAGES = 5000
MAX_CELLS = 500_000
MAX_CSV_CELLS = 5_000_000
MAX_CHARACTERS = 10_000_000
# For the files that pass all of those and still cost too much.
MAX_SECONDS = 120.0
MAX_MEMORY_BYTES = 4 * 2**30


def require_at_most(count: int, most: int, things: str) -> None:
    if count > most:
        raise UnreadableDocument(f"it has over {most:,} {things}. Split it")


def require_room(characters: int, most: int) -> None:
    if characters > most:
        raise TooMuchText(f"it has over {most:,} characters. Split it")


def over_size(most: int) -> str:
    return f"it is over {most // 2**20} MiB. Split it"
