"""The providers that need no manifest."""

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
    """`family` matches the vendor's own model names.

    A base URL variable may point at a gateway to the vendor or at another server altogether. The model's name tells
    them apart: outside the family, neither the vendor's dialect nor its prices apply. None means that they always do.
    """

    api: WireFormat
    base_url: str | None
    url_variable: str
    key_variables: tuple[str, ...]
    dialect: Dialect = Dialect()
    price_list: str | None = None  # The provider's id in genai-prices.
    default_model: str | None = None
    family: str | None = None
    url_suffix: str = ""  # What the vendor's variable leaves out.
    key_needed_elsewhere: bool = True  # At a base URL other than the vendor's.
    self_hosted: bool = False  # Free, with no key, and allowed to be slow.
    also: tuple[WireFormat, ...] = ()  # What else its server speaks, which a guest may use.
    transport: TransportName = "direct"
    header_variables: tuple[tuple[str, str], ...] = ()  # Each header, and the variable with its value.
    headers_variable: str | None = None  # It holds more headers, as lines of "Name: value".
    deployments: str | None = None  # Matches the names at the vendor's own server that its customers choose.
    regional_premium: float = 1.0  # On the maker's price, outside the global region.

    def serves(self, model: str) -> bool:
        """Whether a server that stands in for the vendor's has this model from the vendor."""
        return self.family is None or re.match(self.family, model) is not None


GUESTS_ONLY = "only a guest speaks `api: gemini`. For the built-in harness, use gemini:NAME, or `api: chat`."

# The header of each key that is not sent as a bearer token.
KEY_HEADERS = {"ANTHROPIC_API_KEY": "x-api-key", "AZURE_OPENAI_API_KEY": "api-key"}

_OPENAI_FAMILY = r"(ft:)?(gpt-\d|o\d|codex-)"
_OPENAI_HEADERS = (("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID"))

# In the order in which a key in the environment picks a model.
PRESETS: Mapping[str, Preset] = {
    "anthropic": Preset(
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        dialects.ANTHROPIC,
        price_list="anthropic",
        default_model="claude-sonnet-5-5",
        family="claude-",
        header_variables=(("anthropic-workspace-id", "ANTHROPIC_WORKSPACE_ID"),),
        headers_variable="ANTHROPIC_CUSTOM_HEADERS",
    ),
    "openai": Preset(
        "responses",
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
        dialects.OPENAI,
        price_list="openai",
        default_model="gpt-6.2-sol",
        also=("chat",),
        family=_OPENAI_FAMILY,
        header_variables=_OPENAI_HEADERS,
        headers_variable="OPENAI_CUSTOM_HEADERS",
    ),
    "openai-chat": Preset(
        "chat",
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
        dialects.OPENAI,
        price_list="openai",
        family=_OPENAI_FAMILY,
        header_variables=_OPENAI_HEADERS,
        headers_variable="OPENAI_CUSTOM_HEADERS",
        key_needed_elsewhere=False,
    ),
    "gemini": Preset(
        "chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        dialects.GEMINI,
        price_list="google",
        default_model="gemini-3.8-flash",
        also=("gemini",),
    ),
    "openrouter": Preset(
        "chat",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_BASE_URL",
        ("OPENROUTER_API_KEY",),
        dialects.OPENROUTER,
        price_list="openrouter",
        default_model="anthropic/claude-sonnet-5.5",
    ),
    "deepseek": Preset(
        "chat",
        "https://api.deepseek.com",
        "DEEPSEEK_BASE_URL",
        ("DEEPSEEK_API_KEY",),
        dialects.DEEPSEEK,
        price_list="deepseek",
        default_model="deepseek-v4-pro",
    ),
    "azure": Preset(
        "responses",
        None,
        "AZURE_OPENAI_ENDPOINT",
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        dialects.OPENAI,
        price_list="azure",
        url_suffix="/openai/v1",
        also=("chat",),
        header_variables=_OPENAI_HEADERS,
        headers_variable="OPENAI_CUSTOM_HEADERS",
    ),
    # The clouds have no default model: credentials for one say nothing of whether its owner wants Claude from it.
    "bedrock": Preset(
        "anthropic",
        "https://bedrock-runtime.REGION.amazonaws.com",
        "ANTHROPIC_BEDROCK_BASE_URL",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        dialects.BEDROCK,
        price_list="aws",
        transport="bedrock",
        headers_variable="ANTHROPIC_CUSTOM_HEADERS",
        deployments="arn:",
        regional_premium=1.1,
    ),
    "vertex": Preset(
        "anthropic",
        "https://REGION-aiplatform.googleapis.com/v1",
        "ANTHROPIC_VERTEX_BASE_URL",
        (),
        dialects.VERTEX,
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

# By the start of a model's plain name, the provider that makes it.
MAKERS: Mapping[str, Preset] = {
    "claude-": PRESETS["anthropic"],
    _OPENAI_FAMILY: PRESETS["openai"],
    "gemini-": PRESETS["gemini"],
    "deepseek-": PRESETS["deepseek"],
}
