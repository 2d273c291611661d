"""`harness.guest`: a preset by its name, or any other ACP agent or command."""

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
from tackroom.manifest.values import Duration, Line, Lines, Section, as_list, as_words


@cache
def presets() -> dict[str, GuestConfig]:
    written = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    given = {name: {"name": name, "preset": True, **keys} for name, keys in written.items()}
    return TypeAdapter(dict[str, GuestConfig]).validate_python(given)


def _preset(name: str) -> str:
    if name not in presets():
        raise ValueError(f"there is no guest called '{name}'. {did_you_mean(name.lower(), presets())}")
    return name


def _words(value: Any) -> Any:
    if isinstance(value, list):
        return [str(word) if type(word) in (int, float) else word for word in value]
    return as_words(value)


class GuestKeys(Section):
    preset: Annotated[str, AfterValidator(_preset)] | None = Field(
        default=None, description="`tackroom guests` lists them."
    )
    login: Line | None = Field(default=None, description="The file that holds your plan's login, for a preset to use.")
    command: Annotated[list[str], BeforeValidator(_words, json_schema_input_type=list[str] | str)] = Field(
        default=[], description="Any other program. `{task}` stands for the task."
    )
    acp: bool = Field(default=False, description="Whether the command speaks the Agent Client Protocol on its stdio.")
    speaks: Annotated[
        list[WireFormat], BeforeValidator(as_list, json_schema_input_type=list[WireFormat] | WireFormat)
    ] = Field(default=[], description="The wire formats that the command can speak.")
    npm: Lines = Field(default=[], description="Packages to install once, under {programs}/node_modules.")
    pip: Lines = Field(default=[], description="Packages to install once, under {programs}/venv.")
    silence: Duration = Field(default=GuestConfig("", ()).silence, description="How long an ACP guest may say nothing.")

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        return {"preset": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_kind(self) -> "GuestKeys":
        if bool(self.preset) == bool(self.command):
            raise ValueError("give a preset's name, such as `guest: codex`, or a `command`, and not both")
        if self.preset and (own := sorted(self.model_fields_set & {"acp", "speaks", "npm", "pip"})):
            raise ValueError(f"`{own[0]}` goes with a `command`. A preset has its own")
        if self.login and not (self.preset and presets()[self.preset].login):
            able = ", ".join(name for name, preset in presets().items() if preset.login)
            raise ValueError(f"only these guests can be given a plan's login: {able}")
        return self

    def guest(self, folder: Path) -> GuestConfig:
        """A relative `login` is read from `folder`."""
        if not self.preset:
            name = Path(self.command[0]).name
            speaks = tuple(self.speaks)
            own = GuestConfig(name, tuple(self.command), self.acp, speaks, tuple(self.npm), tuple(self.pip))
            return replace(own, silence=self.silence)
        preset = replace(presets()[self.preset], silence=self.silence)
        if self.login and preset.login:
            source = str((folder / Path(self.login).expanduser()).resolve())
            return replace(preset, login=replace(preset.login, source=source))
        return preset


def guest_given(given: Any, how: str) -> GuestConfig:
    """From a flag or an argument, which `how` names."""
    try:
        return GuestKeys.model_validate(given).guest(Path.cwd())
    except ValidationError as error:
        raise UsageError(f"{how}: {describe_errors(error.errors()).removeprefix('preset: ')}") from None
