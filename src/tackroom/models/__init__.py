"""Model backends and their prices: the HTTP wire formats, LiteLLM, the embedded model and the scripted model."""

from tackroom.models.choosing import (
    check_model_name,
    check_settings,
    describe_choices,
    model_from_environment,
    open_model,
    request_body,
)
from tackroom.models.local.catalog import LOCAL_MODELS
from tackroom.models.presets import PRESETS
from tackroom.models.scripted import ScriptedModel, ScriptedReply

__all__ = [
    "LOCAL_MODELS",
    "PRESETS",
    "ScriptedModel",
    "ScriptedReply",
    "check_model_name",
    "check_settings",
    "describe_choices",
    "model_from_environment",
    "open_model",
    "request_body",
]
