"""Embeddings of chunks and queries, by a sentence-embedding model in ONNX form that runs in this process."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tackroom.core.errors import UsageError
from tackroom.core.util.extras import install_command

# Unless this is set before it loads, ONNX Runtime reports its use to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

try:
    import numpy as np
    import onnxruntime  # type: ignore[import-untyped]
    from numpy.typing import NDArray
    from tokenizers import Tokenizer
except ImportError as missing:
    raise UsageError(f"Embeddings need {missing.name}. Run: {install_command('embeddings')}") from None

_FILES = ("tokenizer.json", "onnx/model.onnx")
_TOKENS = 256
# Some chunk is always the nearest. Below this cosine it has nothing to do with the query.
_UNRELATED = 0.2


class Embedder:
    """A loaded embedding model."""

    def __init__(self, directory: Path) -> None:
        tokenizer, model = (str(directory / name) for name in _FILES)
        self._tokenizer = Tokenizer.from_file(tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_TOKENS)
        # Threads that spin while they wait starve one another on a busy machine.
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._model = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def embed(self, text: str) -> bytes:
        """A text's embedding: the mean of its tokens' vectors, of length 1, in half precision."""
        ids = np.array([self._tokenizer.encode(text.encode(errors="replace").decode()).ids], dtype=np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._model.run(None, {each.name: given[each.name] for each in self._model.get_inputs()})[0]
        mean = output.reshape(-1, output.shape[-1]).mean(axis=0)
        return bytes((mean / np.linalg.norm(mean)).astype("<f2").tobytes())


class Vectors:
    """A collection's embeddings, in memory, for search by cosine similarity."""

    def __init__(self, embedder: Embedder, rows: Sequence[tuple[int, bytes]]) -> None:
        self._embedder = embedder
        self._ids = np.array([id for id, _ in rows], dtype=np.int64)
        self._numbers = _numbers(b"".join(vector for _, vector in rows))

    def nearest(self, query: str) -> list[int]:
        """The ids of the chunks that are related to a query, the nearest first."""
        wanted = _numbers(self._embedder.embed(query))
        cosines = self._numbers.reshape(-1, len(wanted)) @ wanted
        related = np.flatnonzero(cosines > _UNRELATED)
        return list(self._ids[related[np.argsort(-cosines[related], kind="stable")]].tolist())


def pinned(model: str) -> str:
    """A name that will always mean the same weights: a directory's full path, or a hub id with its commit."""
    if os.path.isdir(model):
        return str(Path(model).resolve())
    return f"{model.partition('@')[0]}@{_fetch(model).name}"


@cache
def load_embedder(model: str) -> Embedder:
    directory = Path(model) if os.path.isabs(model) else _fetch(model)
    try:
        embedder = Embedder(directory)
        embedder.embed("test")
    except Exception as error:
        # Both libraries raise bare exceptions.
        raise _unusable(model, error) from None
    return embedder


def _fetch(model: str) -> Path:
    """Download a model from the hub, and return its directory. A commit that is there already needs no network."""
    from huggingface_hub import hf_hub_download

    name, _, revision = model.partition("@")
    try:
        directory = Path(hf_hub_download(name, _FILES[0], revision=revision or None)).parent
        hf_hub_download(name, _FILES[1], revision=directory.name)
    except Exception as error:
        raise _unusable(model, error) from None
    return directory


def _unusable(model: str, error: Exception) -> UsageError:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return UsageError(
        f"The embedding model {model} cannot be loaded: {cause}. Check the network, or name a hub id or a directory "
        f"that has {' and '.join(_FILES)}."
    )


def _numbers(data: bytes) -> NDArray[np.float32]:
    return np.frombuffer(data, dtype="<f2").astype(np.float32)
