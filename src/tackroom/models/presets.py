"""Presets: the built-in providers, which need no manifest."""

import re
from collections.abc import Mapping
from typing import Literal

from tackroom.core.frozen import frozen
from tackroom.core.model import WireFormat
from tackroom.models import dialects
from tackroom.models.dialects import Dialect

# How a request reaches the server: as it is written, or in the envelope of a cloud or of Ollama's native API.
TransportName = Literal["direct", "bedrock", "vertex", "ollama"]


@frozen
class Preset:
    """A built-in provider: its wire format, URL, environment variables and dialect."""

    api: WireFormat
    base_url: str | None
    url_variable: str
    key_variables: tuple[str, ...]
    dialect: Dialect = Dialect()
    price_list: str | None = None  # The provider's id in genai-prices.
    default_model: str | None = None
    # Matches the vendor's own model names. A base URL may point at a gateway to the vendor, or at another server
    # altogether. The model's name tells them apart: outside the family, neither the vendor's dialect nor its prices
    # apply. None means that they always do.
    family: str | None = None
    url_suffix: str = ""  # What the vendor's environment variable leaves out.
    key_needed_elsewhere: bool = True  # At a base URL other than the vendor's.
    self_hosted: bool = False  # Free, with no key, and allowed to be slow.
    also: tuple[WireFormat, ...] = ()  # What else its server speaks, which a guest may use.
    transport: TransportName = "direct"
    header_variables: tuple[tuple[str, str], ...] = ()  # Each header, and its environment variable.
    headers_variable: str | None = None  # It holds more headers, as lines of "Name: value".
    deployments: str | None = None  # Matches the names at the vendor's own server that its customers choose.
    regional_premium: float = 1.0  # On the vendor's price, outside the global region.

    def serves(self, model: str) -> bool:
        """Return whether a server that stands in for the vendor's has this model from the vendor."""
        return self.family is None or re.match(self.family, model) is not None


GUESTS_ONLY = "only a guest speaks `api: gemini`. For the built-in harness, use gemini:NAME, or `api: chat`."

# The header of each key that is not sent as a bearer token.
KEY_HEADERS = {"ANTHROPIC_API_KEY": "x-api-key", "AZURE_OPENAI_API_KEY": "api-key"}

_OPENAI_FAMILY = r"(ft:)?(gpt-\d|o\d|codex-)"
_OPENAI_HEADERS = (("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID"))

# In the order in which a key in the environment picks a model.
PRESETS: Mapping[str, Preset] = {
    "anthropic": Preset(
        api="anthropic",
        base_url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        dialect=dialects.ANTHROPIC,
        price_list="anthropic",
        default_model="claude-sonnet-5-5",
        family="claude-",
        header_variables=(("anthropic-workspace-id", "ANTHROPIC_WORKSPACE_ID"),),
        headers_variable="ANTHROPIC_CUSTOM_HEADERS",
    ),
    "openai": Preset(
        api="responses",
        base_url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        dialect=dialects.OPENAI,
        price_list="openai",
        default_model="gpt-6.2-sol",
        also=("chat",),
        family=_OPENAI_FAMILY,
        header_variables=_OPENAI_HEADERS,
        headers_variable="OPENAI_CUSTOM_HEADERS",
    ),
    "openai-chat": Preset(
        api="chat",
        base_url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        dialect=dialects.OPENAI,
        price_list="openai",
        family=_OPENAI_FAMILY,
        header_variables=_OPENAI_HEADERS,
        headers_variable="OPENAI_CUSTOM_HEADERS",
        key_needed_elsewhere=False,
    ),
    "gemini": Preset(
        api="chat",
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        url_variable="GEMINI_BASE_URL",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        dialect=dialects.GEMINI,
        price_list="google",
        default_model="gemini-3.8-flash",
        also=("gemini",),
    ),
    "openrouter": Preset(
        api="chat",
        base_url="https://openrouter.ai/api/v1",
        url_variable="OPENROUTER_BASE_URL",
        key_variables=("OPENROUTER_API_KEY",),
        dialect=dialects.OPENROUTER,
        price_list="openrouter",
        default_model="anthropic/claude-sonnet-5.5",
    ),
    "deepseek": Preset(
        api="chat",
        base_url="https://api.deepseek.com",
        url_variable="DEEPSEEK_BASE_URL",
        key_variables=("DEEPSEEK_API_KEY",),
        dialect=dialects.DEEPSEEK,
        price_list="deepseek",
        default_model="deepseek-v4-pro",
    ),
    "azure": Preset(
        api="responses",
        base_url=None,
        url_variable="AZURE_OPENAI_ENDPOINT",
        key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        dialect=dialects.OPENAI,
        price_list="azure",
        url_suffix="/openai/v1",
        also=("chat",),
        header_variables=_OPENAI_HEADERS,
        headers_variable="OPENAI_CUSTOM_HEADERS",
    ),
    # The clouds have no default model: credentials for one say nothing of whether its owner wants Claude from it.
    "bedrock": Preset(
        api="anthropic",
        base_url="https://bedrock-runtime.REGION.amazonaws.com",
        url_variable="ANTHROPIC_BEDROCK_BASE_URL",
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
        dialect=dialects.BEDROCK,
        price_list="aws",
        transport="bedrock",
        headers_variable="ANTHROPIC_CUSTOM_HEADERS",
        deployments="arn:",
        regional_premium=1.1,
    ),
    "vertex": Preset(
        api="anthropic",
        base_url="https://REGION-aiplatform.googleapis.com/v1",
        url_variable="ANTHROPIC_VERTEX_BASE_URL",
        key_variables=(),
        dialect=dialects.VERTEX,
        transport="vertex",
        headers_variable="ANTHROPIC_CUSTOM_HEADERS",
        regional_premium=1.1,
    ),
    "ollama": Preset(
        "chat",
        "http://127.0.0.1:11434",
        "OLLAMA_HOST",
        ("OLLAMA_API_KEY",),
        self_hosted=True,
        transport="ollama",
    ),
}

# The vendor that makes a model, by the start of the model's plain name.
VENDORS: Mapping[str, Preset] = {
    "claude-": PRESETS["anthropic"],
    _OPENAI_FAMILY: PRESETS["openai"],
    "gemini-": PRESETS["gemini"],
    "deepseek-": PRESETS["deepseek"],
}
