"""Editors render Markdown. Only the model's own words go as that, and any other text stays text."""

import re

from tackroom.core.showing import fenced
from tackroom.core.words import visible


def plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#|~]", r"\\\g<0>", visible(text)).replace("\n", " ")


def block(text: str, language: str = "") -> str:
    return fenced(visible(text)).replace("\n", f"{language}\n", 1)
