"""How a guest is started: its directory, its files, its environment variables and its command line."""

import json
import re
from collections.abc import Mapping

from tackroom.core.config.agent import AgentConfig
from tackroom.core.config.guest import PROGRAMS, GuestConfig
from tackroom.core.errors import SandboxError
from tackroom.core.frozen import frozen
from tackroom.core.model import ModelInfo, WireFormat
from tackroom.core.sandbox import SandboxHandle
from tackroom.guests.gateway import PLACEHOLDER_KEY
from tackroom.models.names import served_name
from tackroom.models.presets import PRESETS

# Some guests must be told a context window, though the model's is unknown.
_ASSUMED_WINDOW = 128_000
_OPENAI = (("OPENAI_BASE_URL", "OPENAI_API_BASE"), "/v1", "OPENAI_API_KEY")
_VARIABLES: dict[WireFormat, tuple[tuple[str, ...], str, str]] = {
    "chat": _OPENAI,
    "responses": _OPENAI,
    "anthropic": (("ANTHROPIC_BASE_URL",), "", "ANTHROPIC_API_KEY"),
    "gemini": (("GOOGLE_GEMINI_BASE_URL",), "", "GEMINI_API_KEY"),
}


async def make_directory(sandbox: SandboxHandle) -> str:
    made = await sandbox.run("rm -rf ~/.guest && mkdir ~/.guest && echo ~/.guest", timeout=60, keep=10_000)
    if made.exit_code != 0:
        raise SandboxError(f"The guest's directory cannot be made in the sandbox's home. {made.output.head}")
    return made.output.head.strip()


async def commands_for(guest: GuestConfig, sandbox: SandboxHandle) -> tuple[str, ...]:
    """Every command that the sandbox's shell knows, for a guest whose files name them."""
    if not any("{commands}" in text for text in guest.files.values()):
        return ()
    listed = await sandbox.run("compgen -c; type -aP bash sh", timeout=60, keep=500_000)
    return tuple(dict.fromkeys(listed.output.head.split()))


@frozen
class Launch:
    """All that is needed to write a guest's files and its command line."""

    config: AgentConfig
    guest: GuestConfig
    model: ModelInfo
    # The wire formats that the gateway serves. A guest with a login has none.
    formats: tuple[WireFormat, ...]
    # The URL of the gateway and the MCP server.
    address: str
    root: str
    directory: str
    mcp_url: str | None
    instructions: str
    commands: tuple[str, ...]

    @property
    def _names(self) -> dict[str, str]:
        login = self.guest.granted_login
        return {
            "programs": PROGRAMS,
            "root": self.root,
            "folder": self.directory,
            "commands": " ".join(self.commands),
            "provider": login.provider if login else "tackroom",
            "gateway": self.address,
            "key": PLACEHOLDER_KEY,
            "model": served_name(self.model.name).partition("#")[0],
            "window": str(self.model.context_window or _ASSUMED_WINDOW),
            "max_output": str(self.model.max_output),
        }

    @property
    def files(self) -> dict[str, str]:
        """The guest's files by path, with the placeholders filled in.

        In a file, a placeholder stands inside a string of JSON, TOML or Python, which all read JSON's escapes.
        """
        names = {name: json.dumps(value, ensure_ascii=False)[1:-1] for name, value in self._names.items()}
        return {f"{self.directory}/{path}": _filled(text, names) for path, text in self.guest.files.items()}

    def argv(self, task: str, full_prompt: str) -> list[str]:
        task = task.replace("\0", "")
        full_prompt = full_prompt.replace("\0", "")
        names = self._names | {"task": task, "prompt": full_prompt}
        variables = {"TACKROOM_GUEST_FOLDER": self.directory, "TACKROOM_MODEL_NAME": names["model"], **self._for_models}
        if self.mcp_url:
            variables["TACKROOM_MCP_URL"] = self.mcp_url
        if not self.guest.acp:
            variables |= {"TACKROOM_TASK": task, "TACKROOM_INSTRUCTIONS": self.instructions.replace("\0", "")}
        variables |= {name: _filled(value, names) for name, value in self.guest.env.items()}
        assigned = (f"{name}={value}" for name, value in variables.items())
        return ["env", *assigned, *(_filled(word, names) for word in self.guest.command)]

    @property
    def _for_models(self) -> dict[str, str]:
        variables: dict[str, str] = {}
        for api in self.formats:
            urls, path, key = _VARIABLES[api]
            variables |= dict.fromkeys(urls, self.address + path) | {key: PLACEHOLDER_KEY}
        provider = self.model.name.partition(":")[0]
        own = self.config.providers.get(provider)
        if self.formats and own:
            secrets = (own.key_env, *(header.env for header in own.headers))
            variables |= dict.fromkeys(filter(None, secrets), PLACEHOLDER_KEY)
        elif self.formats and not self.guest.preset and not PRESETS[provider].url_suffix:
            preset = PRESETS[provider]
            if preset.transport == "direct":
                variables[preset.url_variable] = self.address + _VARIABLES[preset.api][1]
                variables[preset.key_variables[0]] = PLACEHOLDER_KEY
        return variables


def _filled(text: str, names: Mapping[str, str]) -> str:
    """Fill in `{name}` placeholders, in one pass, so that braces in a task stay as they are."""
    return re.sub(r"\{(\w+)\}", lambda found: names.get(found[1], found[0]), text)
