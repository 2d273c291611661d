"""The child process that holds an embedded model. Requests and answers are lines of JSON on its stdin and stdout.

mistralrs holds Python's interpreter lock for the whole of a load, logs to stdout, and cannot be interrupted. In a
thread it would freeze every session and Ctrl-C for half a minute. In a child it can simply be killed.
"""

import fcntl
import json
import os
import sys
from collections.abc import Iterator
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

# Not the other copies of the weights that a repository often holds.
_WANTED = ["*.json", "*.jinja", "merges.txt", "model*.safetensors"]
# Larger weights are quantised to 8 bits as they load. A tiny model cannot spare the precision.
_QUANTISE_ABOVE = 10**9


class ModelUnavailable(Exception):
    """The model cannot be downloaded or loaded. The message gives the cause and the fix."""


def main() -> None:
    settings = json.loads(sys.argv[1])
    _exit_with_parent(settings["lifeline"])
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        runner = _load(_fetch(settings["source"], settings["progress"], settings["size"]))
    except ModelUnavailable as error:
        print(json.dumps({"error": str(error)}), file=answers)
        return
    for line in sys.stdin:
        for answer in _generate(runner, json.loads(line)):
            print(json.dumps(answer), file=answers)


def _exit_with_parent(lifeline: int) -> None:
    """Have the kernel end this process with SIGIO when the parent's end of the pipe closes, however it died."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _fetch(source: str, progress: int | None, size: str | None) -> Path:
    with open(os.devnull if progress is None else progress, "w", encoding="utf-8", buffering=1) as terminal:
        directory = Path(source) if Path(source).is_absolute() else _cached(source)
        if directory is None:
            label = f"{source} ({size})" if size else source
            print(f"Downloading {label} from Hugging Face, once.", file=terminal)
            with redirect_stderr(terminal):
                directory = _download(source, bar=terminal.isatty())
    if missing := _missing(directory):
        raise ModelUnavailable(f"{source} has no {missing}. Choose a chat model with safetensors weights.")
    return directory


def _cached(hub_id: str) -> Path | None:
    """Return the directory of a complete cached copy, if any. The hub is not asked, so that it works offline."""
    from huggingface_hub import snapshot_download

    try:
        directory = Path(
            snapshot_download(hub_id, allow_patterns=_WANTED, ignore_patterns="*/*", local_files_only=True)
        )
    except OSError:
        return None
    return None if _missing(directory) else directory


def _download(hub_id: str, *, bar: bool) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class OneBar(tqdm):
        """A progress bar that draws only the bytes on disk.

        The hub draws three bars at once and leaves the cursor among them. This keeps the one for bytes on disk.
        """

        def __init__(self, *args: Any, **options: Any) -> None:
            shown = bar and options.get("name") == "huggingface_hub.snapshot_download"
            look = {"disable": not shown, "bar_format": "{percentage:3.0f}% |{bar}| {n_fmt}B of {total_fmt}B"}
            super().__init__(*args, **options | look | {"leave": False})  # type: ignore[no-untyped-call]
            bars.append(self)

    bars: list[Any] = []
    try:
        # The commit is taken from a file, since a mirror's description of a model can name one that it does not hold.
        commit = Path(hf_hub_download(hub_id, "config.json", tqdm_class=OneBar)).parent.name
        return Path(
            snapshot_download(hub_id, revision=commit, allow_patterns=_WANTED, ignore_patterns="*/*", tqdm_class=OneBar)
        )
    # The hub's errors and those of its HTTP and storage libraries share no base class.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise ModelUnavailable(
            f"cannot download {hub_id} ({cause}). Check the name, the network and free disk space, and HF_TOKEN if "
            "the model is gated. A copy on disk works too, as local:DIRECTORY."
        ) from error
    finally:
        for drawn in bars:
            drawn.close()


def _missing(directory: Path) -> str | None:
    """Return the name of a needed file that the directory lacks, if any."""
    index = directory / "model.safetensors.index.json"
    weights = {"model.safetensors"}
    try:
        if index.exists():
            weights = set(json.loads(index.read_bytes())["weight_map"].values())
    except (ValueError, LookupError, TypeError):
        return f"readable {index.name}"
    needed = ("config.json", "tokenizer.json", "tokenizer_config.json", *sorted(weights))
    return next((name for name in needed if not (directory / name).is_file()), None)


def _load(directory: Path) -> Any:
    import mistralrs

    large = sum(file.stat().st_size for file in directory.glob("*.safetensors")) > _QUANTISE_ABOVE
    which: Any = mistralrs.Which.Plain(model_id=str(directory), dtype=mistralrs.ModelDType.F32)
    try:
        return mistralrs.Runner(which=which, in_situ_quant="Q8_0" if large else None, token_source="none")
    except ValueError as error:
        raise ModelUnavailable(
            f"cannot load the model in {directory} ({str(error)[:300]}). Choose a chat model that mistral.rs supports, "
            "or delete a damaged download."
        ) from error


def _generate(runner: Any, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    import mistralrs

    chat = mistralrs.ChatCompletionRequest(
        model="default", temperature=0, stream=True, enable_thinking=False, **request
    )
    try:
        for chunk in runner.send_chat_completion_request(chat):
            choice = chunk.choices[0]
            if choice.delta.content:
                yield {"text": choice.delta.content}
            if choice.finish_reason:
                counts = [chunk.usage.prompt_tokens, chunk.usage.completion_tokens]
                yield {"finish": choice.finish_reason, "tokens": counts}
                return
        yield {"error": "the model stopped without ending its reply."}
    except ValueError as error:
        yield {"error": str(error), "overflow": "sequence length is greater than" in str(error)}


if __name__ == "__main__":
    main()
