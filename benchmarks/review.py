"""How soon a change of 60 files and 8,000 lines can be reviewed, in real Chromium. The model is scripted.

The files are modules of Python's own library. A page is usable once it has painted the file list and the first file's
diff, and its script has taken a key. Beside it stand the same page for a change of one such file, and the same patch as
one plain page of text, which is the least that a browser can do with it.
"""

import argparse
import html
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import httpx2
from fixtures import make_repository
from goal import Goal, print_goals
from playwright.sync_api import Page, sync_playwright

from tackroom.testing import say, shell, write_script

FILES, LINES = 60, 8000
MANIFEST = """
version: 1
agents:
  large: {model: "scripted:large.json"}
  small: {model: "scripted:small.json"}
"""
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def make_project(folder: Path) -> None:
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    texts = {path.name: path.read_text(encoding="utf-8") for path in library}
    chosen = [name for name, text in texts.items() if 300 <= text.count("\n") <= 1500][:FILES]
    assert len(chosen) == FILES
    # Each file has three stretches of edited lines. An edited line is one removed and one added.
    each = -(-LINES // (FILES * 2 * 3))
    edit = "; ".join(f"{start},{start + each - 1}s/$/  # {{}}/" for start in (20, 140, 260))
    folder.mkdir()
    write_script(folder / "large.json", [shell(f"sed -i '{edit.replace('{}', 'large')}' src/*.py"), say("Done.")])
    write_script(
        folder / "small.json", [shell(f"sed -i '{edit.replace('{}', 'small')}' src/{chosen[0]}"), say("Done.")]
    )
    make_repository(folder, {"tackroom.yaml": MANIFEST} | {f"src/{name}": texts[name] for name in chosen})


def finished(api: httpx2.Client, agent: str) -> str:
    session = api.post("/v1/sessions", json={"project": "shop", "agent": agent, "task": "Do it"}).json()["session"]
    while (status := api.get(f"/v1/sessions/{session}").json()["status"]) in ("ready", "running", "interrupted"):
        time.sleep(0.1)
    assert status == "finished", status
    return session


def usable(page: Page, url: str) -> float:
    """Milliseconds from the start of the navigation, by the browser's clock."""
    page.goto(url)
    page.keyboard.press("j")
    painted = page.evaluate(PAINTED)
    assert page.evaluate("document.activeElement.closest('.file').querySelector('.line.added .c') !== null")
    return painted


def after(page: Page, action: str, condition: str) -> float:
    began = page.evaluate(f"() => {{ const now = performance.now(); {action}; return now; }}")
    page.wait_for_function(f"() => {condition}")
    return page.evaluate(PAINTED) - began


def measure_once(folder: Path, page: Page) -> dict[str, float]:
    """Each run has a new server, so the large change is first seen with nothing of it cached."""
    make_project(folder / "shop")
    command = [sys.executable, "-m", "tackroom", "serve", "--json", "--port", "0"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "TACKROOM_HOME": f"{folder}/home"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            said = json.loads(server.stdout.readline())
            with httpx2.Client(base_url=said["url"], trust_env=False, timeout=60) as api:
                token = api.post("/sign-in/token", json={"link": said["admin_link"]}).json()["secret"]
                api.headers["Authorization"] = f"Bearer {token}"
                api.put("/v1/projects/shop", json={"source": str(folder / "shop")}).raise_for_status()
                small, large = finished(api, "small"), finished(api, "large")
                change = api.get(f"/v1/changes/{large}").json()
                page.goto(api.post("/v1/links", json={"principal": "person:admin"}).json()["secret"])
            assert len(change["files"]) == FILES
            assert sum(file["added"] + file["removed"] for file in change["files"]) >= LINES
            page.get_by_role("button", name="Sign in").click()
            page.get_by_role("heading", name="Inbox").wait_for()
            url = f"{said['url']}/changes/{large}"
            times = {"small": usable(page, f"{said['url']}/changes/{small}"), "first": usable(page, url)}
            times["small again"] = usable(page, f"{said['url']}/changes/{small}")
            times["again"] = usable(page, url)
            last = "[...document.querySelectorAll('.file')].at(-1)"
            jump = "[...document.querySelectorAll('#files a')].at(-1).click()"
            times["last"] = after(page, jump, f"{last}.querySelector('.line')")
            expand = "document.querySelector('[data-all=expand]').click()"
            times["all"] = after(page, expand, "!document.querySelector('.unloaded')")
        finally:
            server.terminate()
    plain = folder / "plain.html"
    plain.write_text(f"<!doctype html><meta charset=utf-8><pre>{html.escape(change['diff'])}</pre>", encoding="utf-8")
    page.goto(plain.as_uri())
    return times | {"plain": page.evaluate(PAINTED)}


def measure(runs: int) -> list[Goal]:
    program = shutil.which("chromium")
    if program is None:
        sys.exit("This needs Chromium on PATH. Run .ci/export-tools.")
    found = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])
        for _ in range(runs):
            with tempfile.TemporaryDirectory() as name, browser.new_context() as context:
                found.append(measure_once(Path(name), context.new_page()))
    times = {name: [each[name] for each in found] for name in found[0]}
    return [
        Goal("60 files usable, first view, ms", times["first"], "A second", [1000], reach=1),
        Goal("The same", times["first"], "1 file, a new server's first view", times["small"]),
        Goal("60 files usable, next view, ms", times["again"], "1 file, next view", times["small again"]),
        Goal("The same", times["again"], "The patch as plain text, from disk", times["plain"]),
        Goal("The last file, after a click, ms", times["last"], "A second", [1000], reach=1),
        Goal("All 8,000 lines, after Expand all, ms", times["all"], "The patch as plain text", times["plain"]),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    print_goals(measure(parser.parse_args().runs))
