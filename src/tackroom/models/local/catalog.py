"""The catalog of embedded models that have a short name."""

from collections.abc import Mapping

from tackroom.core.frozen import frozen


@frozen
class CatalogEntry:
    """An embedded model in the catalog."""

    hub_id: str
    download_bytes: int
    context_window: int
    summary: str
    tiny: bool = False  # Needs many examples, and cannot repeat a name or a text without changing it.

    @property
    def size(self) -> str:
        """The size of the download, formatted for a user."""
        megabytes = self.download_bytes / 1e6
        return f"{megabytes:.0f} MB" if megabytes < 1000 else f"{megabytes / 1000:.1f} GB"


LOCAL_MODELS: Mapping[str, CatalogEntry] = {
    "local": CatalogEntry("HuggingFaceTB/SmolLM2-1.7B-Instruct", 3_426_000_000, 8192, "embedded, for small edits"),
    "local:tiny": CatalogEntry(
        "HuggingFaceTB/SmolLM2-135M-Instruct", 272_000_000, 8192, "embedded, to see tackroom work", tiny=True
    ),
}


def is_embedded(model: str) -> bool:
    return model.partition(":")[0] == "local"


def is_tiny(model: str) -> bool:
    return model in LOCAL_MODELS and LOCAL_MODELS[model].tiny
