"""The images that go with a change in review, such as a screenshot of the page that it alters.

The agent attaches one by linking it in an answer, as ![caption](path). Only an image that it has read can be attached,
so the reviewer sees what the agent saw, and the bytes are in the journal already.
"""

import base64
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from tackroom.core.frozen import frozen
from tackroom.core.messages import Image
from tackroom.core.util.ids import digest
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.runtime.git.snapshot_store import require_session_id

MAX_ATTACHED = 12
_UNLINKED_SHOWN = 4
_LINK = re.compile(r"!\[([^\]\n]{0,300})\]\((?:<([^>\n]{1,4096})>|([^)\n]{1,4096}))\)")


@frozen
class AttachedImage:
    """An image that the call `call` read. It is not `is_current` if files have changed since.

    `session` is set where that was a subagent's call.
    """

    path: str
    caption: str
    call: str
    is_current: bool
    session: str | None = None


async def subagents_of(store: Store, state: State) -> list[State]:
    """The states of the children whose images may be attached, at any depth. Attempts that lost have none."""
    found = []
    for child in state.tree.children:
        if rows := await store.read(child):
            other = Journal.of(store, child, rows).state
            if other.attempt in (None, state.attempt or state.tree.winner):
                found += [other, *await subagents_of(store, other)]
    return found


def attached_images(state: State, subagents: Sequence[State] = ()) -> tuple[AttachedImage, ...]:
    """The images that the agent's answers link. If they link none, its last few screenshots take their place."""
    readers = {path: each for each in (*subagents, state) for path in each.workspace.images}
    seen = {path: reader.workspace.images[path] for path, reader in readers.items()}
    answers = [*(answer for each in state.delivery.rounds for answer in each.answers), state.conversation.answer or ""]
    captions: dict[str, str] = {}
    for caption, bracketed, plain in (link for answer in answers for link in _LINK.findall(answer)):
        target = bracketed or re.sub(r'\s"[^"]*"$', "", plain).strip().removeprefix("file://")
        captions |= {path: caption for path in map(posixpath.normpath, (target, unquote(target))) if path in seen}
    if not captions:
        root = f"{state.base.root}/" if state.base else "\0"
        screenshots = [path for path in seen if path.startswith("/tmp/") and not path.startswith(root)]
        captions = dict.fromkeys(screenshots[-_UNLINKED_SHOWN:], "")
    tree = state.workspace.snapshot.tree if state.workspace.snapshot else None
    attached = (
        AttachedImage(
            path=path,
            caption=caption,
            call=seen[path].call,
            is_current=seen[path].tree == tree,
            session=None if readers[path] is state else readers[path].id,
        )
        for path, caption in captions.items()
    )
    return tuple(attached)[-MAX_ATTACHED:]


def image_read_by(state: State, call: str) -> Image | None:
    return next((each.image for each in state.workspace.images.values() if each.call == call), None)


def save_attached(home: Path, state: State) -> dict[AttachedImage, Path]:
    """Write the attached images to files, for a terminal's user to open."""
    files = {}
    for attached in attached_images(state):
        image = state.workspace.images[attached.path].image
        directory = home / "work/images" / require_session_id(state.id)
        directory.mkdir(parents=True, exist_ok=True)
        # The name is ours and the suffix is the checked type's, so no viewer takes it for anything but an image.
        file = directory / f"{digest(image.data)[:12]}.{image.media_type.removeprefix('image/')}"
        file.write_bytes(base64.b64decode(image.data))
        files[attached] = file
    return files
