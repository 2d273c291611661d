"""Conformance tests of the project's files: what comes back to the host, snapshots, and layers."""

import os
from pathlib import Path

from tackroom.core.backend import Layer
from tackroom.testing.conformance.base import ConformanceBase, Rig, attempt, fill, output


def contents(directory: Path) -> dict[str, object]:
    """Return a directory's files: a link as its target, and a file as its bytes and whether it can be run."""
    found: dict[str, object] = {}
    for top, directories, names in os.walk(directory):
        for path in (Path(top, name) for name in (*directories, *names)):
            relative = str(path.relative_to(directory))
            if path.is_symlink():
                found[relative] = os.readlink(path)
            elif path.is_file():
                found[relative] = (path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found


class Files(ConformanceBase):
    """Tests of the project's files."""

    async def test_each_kind_of_change_reaches_the_host(self, rig: Rig) -> None:
        spec = rig.spec()
        fill(spec.files, {"gone/deep/a": "", "file": "", "folder/a": "", "linked/a": "", "tool": "x"})
        sandbox = await rig.sandbox(spec)
        outside = fill(rig.folder / "outside", {"a": "mine"})
        await output(
            sandbox,
            "rm -r gone file folder linked && mkdir file && printf 1 >file/a && printf 2 >folder && chmod +x tool"
            f" && ln -s {outside} linked && printf '\\0\\r\\n' >$'odd \\n*é' && mkfifo fifo",
        )
        await sandbox.pull()
        assert contents(spec.files) == {
            "calc.py": (b"VALUE = 1\n", False),
            "file/a": (b"1", False),
            "folder": (b"2", False),
            "linked": str(outside),
            "odd \n*é": (b"\0\r\n", False),
            "tool": (b"x", True),
        }
        await output(sandbox, "rm linked && mkdir linked && printf 3 >linked/a")
        await sandbox.pull()
        assert contents(spec.files)["linked/a"] == (b"3", False)
        assert contents(outside) == {"a": (b"mine", False)}

    async def test_a_rewrite_that_keeps_the_size_and_the_time_reaches_the_host(self, rig: Rig) -> None:
        spec = rig.spec()
        sandbox = await rig.sandbox(spec)
        for digit in "2345":
            await output(sandbox, f"echo 'VALUE = {digit}' 1<>calc.py; touch -t 200101010000 calc.py")
            await sandbox.pull()
            assert (spec.files / "calc.py").read_text() == f"VALUE = {digit}\n"

    async def test_a_snapshot_holds_a_change_and_a_restore_undoes_the_next(self, rig: Rig) -> None:
        workspace = await rig.workspace()
        await output(workspace.sandbox, "echo 'VALUE = 2' >calc.py; rm -r docs")
        saved = await workspace.snapshot("first")
        assert saved and saved[1] == ("calc.py", "docs/notes.txt")
        assert await workspace.snapshot("nothing") is None
        await output(workspace.sandbox, "echo 'VALUE = 3' >calc.py; touch later")
        assert await workspace.snapshot("second")
        await output(workspace.sandbox, "touch unsaved")
        await workspace.restore(saved[0])
        assert await output(workspace.sandbox, "ls; cat calc.py") == "calc.py\nVALUE = 2\n"
        assert (rig.project / "calc.py").read_text() == "VALUE = 1\n"

    async def test_a_fresh_sandbox_holds_the_snapshot_and_nothing_else(self, rig: Rig) -> None:
        fill(rig.project, {".gitignore": "*.pth\n"})
        workspace = await rig.workspace()
        await output(workspace.sandbox, "touch kept planted.pth $HOME/planted")
        saved = await workspace.snapshot("plant")
        assert saved
        async with workspace.fresh(saved[0]) as fresh:
            assert await output(fresh, "ls; [ ! -e $HOME/planted ] && touch by-a-check") == "calc.py\ndocs\nkept\n"
        assert await output(workspace.sandbox, "ls") == "calc.py\ndocs\nkept\nplanted.pth\n"

    async def test_the_history_can_be_read_and_never_changes_on_the_host(self, rig: Rig) -> None:
        history = fill(rig.store / "history", {"pack/one": "object"})
        spec = rig.spec(history=history)
        sandbox = await rig.sandbox(spec)
        place = rig.backend.history(spec)
        assert await output(sandbox, f"cat {place}/pack/one") == "object"
        await attempt(sandbox, f"echo forged >{place}/pack/one; touch {place}/new")
        await sandbox.pull(everything=True)
        assert contents(history) == {"pack/one": (b"object", False)}

    async def test_layers_are_shown_and_never_change_on_the_host(self, rig: Rig) -> None:
        packages = fill(rig.store / "packages", {"lib/a": "one\n"})
        home = fill(rig.store / "home", {".tool": "two\n"})
        spec = rig.spec(layers=(Layer(packages, "deps"), Layer(home, None)))
        sandbox = await rig.sandbox(spec)
        change = "echo more | tee -a deps/lib/a $HOME/.tool >/dev/null; cat deps/lib/a $HOME/.tool"
        assert await output(sandbox, change) == "one\nmore\ntwo\nmore\n"
        await sandbox.pull()
        assert (contents(packages), contents(home)) == ({"lib/a": (b"one\n", False)}, {".tool": (b"two\n", False)})
        assert contents(spec.files) == {"calc.py": (b"VALUE = 1\n", False)}

    async def test_a_home_folder_that_is_given_can_be_filled(self, rig: Rig) -> None:
        home = fill(rig.store / "home", {"old": "one", "stale": ""})
        sandbox = await rig.sandbox(rig.spec(home=home))
        await output(sandbox, "cd && mkdir .cache && cp old .cache/new && rm stale")
        await sandbox.pull(everything=True)
        assert contents(home) == {"old": (b"one", False), ".cache/new": (b"one", False)}
