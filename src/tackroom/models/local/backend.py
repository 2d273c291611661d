"""The `ModelBackend` for embedded models: `local`, `local:tiny` and `local:HUB_ID_OR_DIRECTORY`."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from tackroom.core.errors import ModelError, UsageError
from tackroom.core.messages import AssistantMessage
from tackroom.core.model import Converse, Model, ModelInfo, ModelRequest, Reply
from tackroom.core.util.extras import require
from tackroom.models.local.catalog import LOCAL_MODELS
from tackroom.models.local.engine import InferenceEngine, ModelSource
from tackroom.models.prices import FREE
from tackroom.models.repairs import Repairs, with_image_notes

_MAX_OUTPUT = 512
_engines: dict[ModelSource, InferenceEngine] = {}


class LocalModel:
    """An embedded model. A session and its children may ask it at once, and the engine takes them in turn."""

    def __init__(self, model: Model, environ: Mapping[str, str], *, progress: bool, converse: Converse | None) -> None:
        source = _source(model.name)
        require(f"The model {model.name}", "local", "mistralrs", "huggingface_hub")
        choice = LOCAL_MODELS.get(model.name)
        window = choice.context_window if choice else None
        self._converse = converse
        self.info = ModelInfo(
            model.name, model.max_output or _MAX_OUTPUT, model.context_window or window, model.price or FREE
        )
        self._repairs: dict[str, Repairs] = {}
        self._engine = _engines.get(source) or _engines.setdefault(
            source, InferenceEngine(source, environ, progress=progress)
        )

    async def ask(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        repairs = self._repairs.setdefault(request.session, Repairs(self.info.name))
        return await repairs.attempt(request, with_image_notes, lambda sent: self._attempt(sent, on_text))

    async def _attempt(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        if any(message.images for message in request.messages if not isinstance(message, AssistantMessage)):
            raise ModelError(f"{self.info.name} reads only text.", "request")
        assert self._converse, "an embedded model that is to be asked is opened with `converse`"
        return await self._converse(self._engine, request, on_text)

    async def close(self) -> None:
        """Do nothing: the model stays loaded for the next session, until the process ends."""


def _source(name: str) -> ModelSource:
    if choice := LOCAL_MODELS.get(name):
        return ModelSource(name, choice.hub_id, choice.size)
    location = name.partition(":")[2]
    directory = os.path.expanduser(location)
    if os.path.isdir(directory):
        return ModelSource(name, str(Path(directory).resolve()))
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", location, re.ASCII):
        raise UsageError(
            f"'{location}' is neither a directory nor a Hugging Face id of the form OWNER/NAME. "
            f"Give one of those, or use {' or '.join(LOCAL_MODELS)}."
        )
    return ModelSource(name, location)
