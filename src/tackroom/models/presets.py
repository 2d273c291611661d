"""The providers that need no manifest."""

from collections.abc import Mapping

from tackroom.core.frozen import frozen
from tackroom.core.model import WireFormat
from tackroom.models import dialects
from tackroom.models.dialects import Dialect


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


GUESTS_ONLY = "only a guest speaks `api: gemini`. For the built-in harness, use gemini:NAME, or `api: chat`."

# The header of each key that is not sent as a bearer token.
KEY_HEADERS = {"ANTHROPIC_API_KEY": "x-api-key", "AZURE_OPENAI_API_KEY": "api-key"}

_OPENAI_FAMILY = r"(ft:)?(gpt-\d|o\d|codex-)"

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
    ),
    "openai-chat": Preset(
        "chat",
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
        dialects.OPENAI,
        price_list="openai",
        family=_OPENAI_FAMILY,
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
        dialects.AZURE,
        price_list="azure",
        url_suffix="/openai/v1",
        also=("chat",),
    ),
    "ollama": Preset(
        "chat",
        "http://127.0.0.1:11434",
        "OLLAMA_HOST",
        ("OLLAMA_API_KEY",),
        url_suffix="/v1",
        self_hosted=True,
    ),
}
