"""The most tokens that a guest's request can hold, which is what must be reserved for it.

A token has at least one byte. What an earlier request also held is at most what the provider counted for that one. A
file's bytes say nothing of its tokens: a picture has an allowance, and a PDF or a film may fill the window.
"""

from collections import Counter, deque

from tackroom.core.model import Usage
from tackroom.core.sizes import PER_IMAGE
from tackroom.models.wire.foreign import ForeignRequest
from tackroom.steps.metering import PREAMBLE, PromptSize

# What a document may come to, where the model's window is not known.
_LARGEST_WINDOW = 2**20


class Sizer:
    def __init__(self, window: int | None) -> None:
        self._window = window or _LARGEST_WINDOW
        # Of the latest requests: their pieces, and the tokens that the provider counted for them and their replies.
        self._counted: deque[tuple[Counter[int], int]] = deque(maxlen=4)

    def learn(self, request: ForeignRequest, usage: Usage) -> None:
        if not usage.estimated:
            self._counted.append((Counter(map(hash, request.pieces)), usage.input_tokens + usage.output_tokens))

    def size_of(self, request: ForeignRequest) -> PromptSize:
        known = (*self._counted, (Counter[int](), PREAMBLE))
        return min((self._beyond(request, *each) for each in known), key=lambda size: size.at_most)

    def _beyond(self, request: ForeignRequest, earlier: Counter[int], counted: int) -> PromptSize:
        left, added, media = earlier.copy(), 0, list[str]()
        for piece, its_media in zip(request.pieces, request.media, strict=True):
            left[hash(piece)] -= 1
            if left[hash(piece)] < 0:
                added += len(piece)
                media += its_media
        added += PER_IMAGE * sum(kind.startswith("image/") for kind in media)
        if not all(kind.startswith(("image/", "text/")) for kind in media):
            added = max(added, self._window - counted)
        return PromptSize(counted, added)
