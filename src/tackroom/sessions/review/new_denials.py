"""The file denials that a project has gained since a session began.

A commit that adds a secret may add the rule that hides it. An update brings the file, so it must bring the rule too.
Only denials are taken: they need no trust, and whatever else the manifest has gained waits for a new session.
"""

from collections.abc import Iterable
from pathlib import Path

from tackroom.core.config.agent import AgentConfig
from tackroom.core.config.rules import Rule
from tackroom.core.errors import UsageError
from tackroom.manifest import FILE_NAME
from tackroom.runtime.git.command import Git


def new_denials(config: AgentConfig, root: Path, user: Git | None, commits: Iterable[str]) -> tuple[Rule, ...]:
    """The agent's further `read` and `edit` denials, in the checkout's manifest and in those of these commits."""
    path = root / FILE_NAME
    blobs = user.objects(*(f"{commit}:{FILE_NAME}" for commit in commits)) if user else []
    if not path.is_file() and not any(blobs):
        return ()
    from tackroom.manifest.load import parse_manifest, read_bounded

    texts = [read_bounded(path)] if path.is_file() else []
    if user:
        texts += user.blobs(blob.encode() for blob in blobs if blob).values()
    known = {rule.text for rule in config.policy.all_rules if rule.decision == "deny"}
    found: dict[str, Rule] = {}
    for text in dict.fromkeys(texts):
        try:
            manifest = parse_manifest(text, path, FILE_NAME)
        except UsageError as error:
            raise UsageError(
                f"The project's {FILE_NAME} is broken now, so it is unknown which of the incoming files it hides from "
                f"the agent. Nothing was changed. Mend it on the target branch, then try again. {error.message}"
            ) from None
        # A session that began with no manifest ran what is now the project's only agent, or its default one.
        names = [config.name] if config.name in manifest.agents else []
        if not names and config.name == "default":
            names = [manifest.keys.default_agent] if manifest.keys.default_agent else list(manifest.agents)
        for rule in (rule for name in names for rule in manifest.config(name).policy.rules):
            if rule.decision == "deny" and rule.tool in ("read", "edit") and rule.text not in known:
                found.setdefault(rule.text, rule)
    return tuple(found.values())
