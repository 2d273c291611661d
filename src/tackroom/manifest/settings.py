"""The manifest's keys for an agent's model `settings`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from tackroom.core.config.model_settings import Effort, ModelSettings
from tackroom.core.errors import UsageError
from tackroom.manifest.values import Section, as_json

# YAML 1.2 reads these as text, and people mean a switch.
_SWITCHES = {"on": True, "yes": True, "true": True, "off": False, "no": False, "false": False}


def _effort(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number, such as 0.2")
    return value


def _thinking(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    if word.isdecimal():
        return int(word)
    return _SWITCHES.get(word, value)


def _checked(name: str, value: Any) -> Any:
    """Validate one setting by the rules of `ModelSettings`. One key at a time gives each error its own line."""
    try:
        ModelSettings(**{name: value})
    except UsageError as error:
        raise ValueError(str(error)) from None
    return value


Number = Annotated[float | None, BeforeValidator(_number)]


class SettingKeys(Section):
    """The model's reasoning and sampling settings."""

    effort: Annotated[Effort | None, BeforeValidator(lambda given: _checked("effort", _effort(given)))] = Field(
        default=None, description="How much the model reasons."
    )
    temperature: Number = Field(default=None, description="From 0 to 2.")
    top_p: Number = Field(default=None, description="From 0 to 1.")
    thinking: Annotated[
        bool | int | None, BeforeValidator(lambda given: _checked("thinking", _thinking(given)), bool | int | str)
    ] = Field(default=None, description="`on`, `off`, or a budget in tokens.")
    extra_body: Annotated[dict[str, Any], BeforeValidator(as_json)] = Field(
        default={}, description="More fields for each request, as the provider of `model` names them."
    )

    @field_validator("temperature", "top_p", "extra_body")
    @classmethod
    def _possible(cls, value: Any, info: ValidationInfo) -> Any:
        assert info.field_name
        return _checked(info.field_name, value)

    def settings(self) -> ModelSettings:
        return ModelSettings(
            effort=self.effort,
            temperature=self.temperature,
            top_p=self.top_p,
            thinking=self.thinking,
            extra_body=self.extra_body,
        )
