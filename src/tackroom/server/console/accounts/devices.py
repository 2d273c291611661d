"""Telling a person's devices apart, and getting a link onto one."""

import segno
from markupsafe import Markup

from tackroom.server.console.browser import BrowserRequest

# The first that fits holds, since a browser also names those that it descends from.
_BROWSERS = {
    "Edg": "Edge",
    "OPR/": "Opera",
    "SamsungBrowser/": "Samsung Internet",
    "Firefox/": "Firefox",
    "FxiOS/": "Firefox",
    "CriOS/": "Chrome",
    "Chrome/": "Chrome",
    "Safari/": "Safari",
}
_SYSTEMS = {
    "iPhone": "iPhone",
    "iPad": "iPad",
    "Android": "Android",
    "Windows": "Windows",
    "CrOS": "ChromeOS",
    "Macintosh": "macOS",
    "Linux": "Linux",
}


def device_of(browser: BrowserRequest) -> str:
    """Such as "Firefox on Windows". It is what the browser says of itself, so it proves nothing."""
    agent = browser.request.headers.get("user-agent", "")
    program = next((name for mark, name in _BROWSERS.items() if mark in agent), "A browser")
    system = next((name for mark, name in _SYSTEMS.items() if mark in agent), None)
    return f"{program} on {system}" if system else program


def qr_code(link: str) -> Markup:
    """An SVG. It is dark on light in a dark theme too, since not every camera reads the reverse."""
    code = segno.make_qr(link, error="m")
    return Markup(code.svg_inline(light="#fff", omitsize=True, svgclass=None, lineclass=None))
