"""The manifest's `harness.guest`: a third-party agent, as a preset's name or as any ACP agent or command."""

import tomllib
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from tackroom.core.config.guest import GuestConfig
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.model import WireFormat
from tackroom.core.util.text import describe_errors
from tackroom.manifest.values import Duration, NonBlank, Section, Strings, as_argv, as_list


@cache
def presets() -> dict[str, GuestConfig]:
    """Load the built-in guests from `guests.toml`."""
    written = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    given = {name: {"name": name, "preset": True, **keys} for name, keys in written.items()}
    return TypeAdapter(dict[str, GuestConfig]).validate_python(given)


def _preset(name: str) -> str:
    if name not in presets():
        raise ValueError(f"there is no guest called '{name}'. {did_you_mean(name.lower(), presets())}")
    return name


def _command_arguments(value: Any) -> Any:
    if isinstance(value, list):
        return [str(word) if type(word) in (int, float) else word for word in value]
    return as_argv(value)


class GuestKeys(Section):
    """A guest: a third-party agent that runs in the sandbox in place of the built-in one."""

    preset: Annotated[str, AfterValidator(_preset)] | None = Field(
        default=None, description="`tackroom guests` lists them."
    )
    login: NonBlank | None = Field(
        default=None, description="The file that holds your plan's login, for a preset to use."
    )
    command: Annotated[list[str], BeforeValidator(_command_arguments, json_schema_input_type=list[str] | str)] = Field(
        default=[], description="Any other program. `{task}` stands for the task."
    )
    acp: bool = Field(default=False, description="Whether the command speaks the Agent Client Protocol on its stdio.")
    speaks: Annotated[
        list[WireFormat], BeforeValidator(as_list, json_schema_input_type=list[WireFormat] | WireFormat)
    ] = Field(default=[], description="The wire formats that the command can speak.")
    npm: Strings = Field(default=[], description="Packages to install once, under {programs}/node_modules.")
    pip: Strings = Field(default=[], description="Packages to install once, under {programs}/venv.")
    silence: Duration = Field(
        default=GuestConfig("", ()).silence, description="How long an ACP guest may send nothing."
    )

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        return {"preset": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_kind(self) -> "GuestKeys":
        if bool(self.preset) == bool(self.command):
            raise ValueError("give a preset's name, such as `guest: codex`, or a `command`, and not both")
        own = sorted(self.model_fields_set & {"acp", "speaks", "npm", "pip"})
        if self.preset and own:
            raise ValueError(f"`{own[0]}` goes with a `command`. A preset has its own")
        if self.login and not (self.preset and presets()[self.preset].login):
            able = ", ".join(name for name, preset in presets().items() if preset.login)
            raise ValueError(f"only these guests can be given a plan's login: {able}")
        return self

    def guest(self, directory: Path) -> GuestConfig:
        """Build the guest's settings. A relative `login` starts at `directory`."""
        if not self.preset:
            name = Path(self.command[0]).name
            speaks = tuple(self.speaks)
            own = GuestConfig(
                name=name,
                command=tuple(self.command),
                acp=self.acp,
                speaks=speaks,
                npm=tuple(self.npm),
                pip=tuple(self.pip),
            )
            return replace(own, silence=self.silence)
        preset = replace(presets()[self.preset], silence=self.silence)
        if self.login and preset.login:
            source = str((directory / Path(self.login).expanduser()).resolve())
            return replace(preset, login=replace(preset.login, source=source))
        return preset


def guest_given(given: Any, how: str) -> GuestConfig:
    """Validate a guest that a flag or an argument gives. `how` names that in errors."""
    try:
        return GuestKeys.model_validate(given).guest(Path.cwd())
    except ValidationError as error:
        raise UsageError(f"{how}: {describe_errors(error.errors()).removeprefix('preset: ')}") from None
