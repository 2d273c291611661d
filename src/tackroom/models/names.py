"""Parsing a model's name, which is `PROVIDER:NAME` or, for a deployment, `PROVIDER:NAME=MODEL`."""

import re

# Clouds and gateways wrap Claude's name: us.anthropic.claude-x-20250929-v1:0, claude-x@20250929, anthropic/claude-x.
_CLAUDE = re.compile(r"(?:.*[/.])?(claude-[a-z\d.-]+?)(?:-20\d{6})?(?:-v\d+)?(?:[:@].*)?")
_VENDOR_PREFIXED = re.compile(r"~?(?:openai|google|deepseek)/([^:]+)(?::.*)?")


def served_name(name: str) -> str:
    """Return NAME, which the server knows the model by."""
    return without_stated_model(name).partition(":")[2]


def without_stated_model(name: str) -> str:
    """Return `PROVIDER:NAME`."""
    return name.partition("=")[0] if stated_model(name) else name


def stated_model(name: str) -> str | None:
    """Return MODEL, if the name is a deployment's that says which model it serves."""
    deployment, _, model = name.partition("=")
    # After a question mark, it is a parameter in the server's own name for the model.
    if "?" in deployment:
        return None
    return model or None


def base_name(name: str) -> str:
    """Return the plain name that the model's vendor gave it."""
    model = stated_model(name) or served_name(name)
    if claude := _CLAUDE.fullmatch(model):
        return claude[1].replace(".", "-")
    if prefixed := _VENDOR_PREFIXED.fullmatch(model):
        return prefixed[1]
    return model
