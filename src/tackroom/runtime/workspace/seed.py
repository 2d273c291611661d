"""A session's first files, taken from the user's project without changing anything there."""

import os
import shutil
import stat
from collections.abc import Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.grants import Grants
from tackroom.core.workspace import FILTER_ADVICE, Base
from tackroom.manifest import FILE_NAME
from tackroom.runtime import safe_files
from tackroom.runtime.git import identity
from tackroom.runtime.git.command import Git, join, some, split
from tackroom.runtime.git.conversion import autocrlf, converter, may_convert
from tackroom.runtime.git.filters import LFS, filters_of, has_one_form, names_of_filters
from tackroom.runtime.git.project import Preferences, Project, is_partial, uncommitted
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.workspace import ignores
from tackroom.runtime.workspace.denials import Denials
from tackroom.runtime.workspace.scan import Scanner, TooMany
from tackroom.runtime.workspace.snapshotter import Snapshotter
from tackroom.runtime.workspace.spec import WorkspaceSpec

# For files that are copied: a plain folder's, or uncommitted ones. Committed files have no limit.
MAX_FILES = 50_000
MAX_BYTES = 1 << 30


@frozen
class Seeded:
    """`notes` are what the user should know. `paths` are the base's, where they are known without asking git."""

    base: Base
    notes: tuple[str, ...]
    spec: WorkspaceSpec
    paths: list[bytes] | None = None


def seed(home: Path, session: str, folder: Path, project: Project, *, dirty: bool, grants: Grants) -> Seeded:
    """Fill a new workspace's folder."""
    if home == project.root:
        raise UsageError(f"TACKROOM_HOME is the project itself, {home}. Set it to a folder of its own.")
    excluded = (str(home.relative_to(project.root)),) if home.is_relative_to(project.root) else ()
    if project.is_repository:
        with ThreadPoolExecutor() as aside:
            return _from_repository(home, session, folder, project, excluded, dirty, grants, aside)
    store = SnapshotStore.of(home, project.root, "sha1")
    store.create()
    own = Preferences.of_user(Git.users(project.root)).ignore
    spec = WorkspaceSpec(os.fsdecode(ignores.default_patterns(()) + own), excluded)
    snapshotter = Snapshotter(store, session, folder, spec, None)
    notes = _copy(project.root, _untracked(store, spec, project.root), snapshotter.files, executable_bit=True)
    snapshot = snapshotter.save(spec.as_message("The folder"), always=True)
    note = f"{project.root} is not a git repository, so there will be no branch: `changes apply` brings the result in."
    return Seeded(Base(str(project.root), "folder", snapshot), (note, *notes), spec)


def _from_repository(
    home: Path,
    session: str,
    folder: Path,
    project: Project,
    excluded: tuple[str, ...],
    dirty: bool,
    grants: Grants,
    aside: Executor,
) -> Seeded:
    """Most of the time goes into waiting for git, so what nothing else depends on is asked `aside`."""
    root = project.root
    user = Git.users(project.root)
    heads = aside.submit(user.objects, "HEAD^{commit}", "refs/heads/tackroom")
    preferences = Preferences.of_repository(user)
    config = preferences.settings
    commit, in_the_way = heads.result()
    head = aside.submit(user.maybe, "symbolic-ref", "--quiet", "HEAD")
    status = aside.submit(uncommitted, user, untracked="all" if dirty else "normal")
    checkout = aside.submit(_identify, home, root)
    if in_the_way:
        raise UsageError("Git cannot hold tackroom/ID beside your branch `tackroom`. Rename it with `git branch -m`.")
    store = SnapshotStore.of(home, root, config.get("extensions.objectformat", "sha1"), project.family)
    store.create()
    notes = []
    if commit:
        partial = is_partial(config)
        if partial and config.get("core.sparsecheckout") == "true" and _lacks_files(user, commit):
            raise UsageError(
                "This partial clone lacks the files outside its sparse checkout, and the agent gets all of them. "
                "Fetch them with `git sparse-checkout disable`."
            )
        top = store.take_history(user, commit, shallow=partial)
        notes += ["This is a partial clone, so the agent sees no history before HEAD."] if partial else []
    else:
        notes.append("The repository has no commits yet.")

    entries = [entry.split(b"\t", 1) for entry in split(store.git.run("ls-tree", "-rz", commit))] if commit else []
    submodules = [path for kind, path in entries if kind.startswith(b"160000")]
    tracked = [path for kind, path in entries if not kind.startswith(b"160000")]
    kept = [path for path in tracked if not _under(path, map(os.fsencode, excluded))] if excluded else tracked
    converts = may_convert(preferences, kept)
    spec = WorkspaceSpec(
        ignore=os.fsdecode(ignores.default_patterns(tracked) + preferences.ignore),
        excluded=excluded,
        submodules=tuple(map(os.fsdecode, submodules)),
        autocrlf=autocrlf(config),
        may_filter=converts or dirty,
    )
    if submodules:
        notes.append(f"Submodules are empty folders in the sandbox, and cannot be changed: {some(submodules)}.")

    snapshotter = Snapshotter(store, session, folder, spec, None)
    if commit:
        top = _without(store, commit, spec.never, [path for _, path in entries]) if spec.never else top
        clean = snapshotter.begin(top, spec.as_message("The checkout"))
        if converts:
            with converter(store, user, preferences) as convert:
                filtered = convert.check_out(commit, kept, snapshotter.files, grants.filters)
            spec = replace(spec, smudged=tuple(map(os.fsdecode, filtered.smudged)), filters=grants.filters)
            if filtered.stored:
                notes.append(
                    f"The agent has only the LFS pointer or the stored form of these, and cannot edit them: "
                    f"{some(filtered.stored)}. {FILTER_ADVICE}"
                )
            clean = snapshotter.save(spec.as_message("The checkout"), always=True)
    else:
        clean = snapshotter.save(spec.as_message("The checkout"))

    base = Base(
        root=str(root),
        kind="commit",
        snapshot=clean,
        commit=commit,
        branch=(head.result() or "").removeprefix("refs/heads/") or None,
        family=project.family,
        checkout=checkout.result(),
        origin=identity.origin_of(config),
    )
    work = _worth_taking(store, spec, status.result(), set(tracked))
    # The manifest is read from the checkout, so it is in force whether it is committed or not.
    if not dirty and (left := [path for path in work if path != FILE_NAME.encode()]):
        notes.append(f"Uncommitted work is left out: {some(left)}. --dirty takes it in.")
    elif dirty and work:
        paths = [path for path in work if not path.endswith(b"/")]
        if nested := [path.rstrip(b"/") for path in work if path.endswith(b"/")]:
            paths += [path for path in _untracked(store, spec, root) if _under(path, nested)]
        if private := _private_among(user, config, paths, grants):
            notes.append(f"Uncommitted work in denied or encrypted files is left out: {some(private)}.")
        paths = [path for path in paths if path not in private]
        notes += _copy(root, paths, snapshotter.files, executable_bit=config.get("core.filemode") != "false")
        snapshot = snapshotter.save(spec.as_message("Uncommitted work"), also=paths)
        if snapshot.tree != clean.tree:
            notes.append(f"Uncommitted work is taken in: {some(set(work) - private)}.")
            return Seeded(replace(base, kind="dirty", snapshot=snapshot), tuple(notes), spec)
    return Seeded(base, tuple(notes), spec, kept)


def _lacks_files(user: Git, commit: str) -> bool:
    return b"\n?" in user.run("rev-list", "-1", "--objects", "--missing=print", commit)


def _identify(home: Path, root: Path) -> str:
    checkout = identity.checkout_id(root)
    if checkout and identity.last_seen_at(home, checkout) is None:
        identity.note_place(home, checkout, root)
    return checkout


def _private_among(user: Git, config: dict[str, str], paths: list[bytes], grants: Grants) -> set[bytes]:
    """What the agent may not read is not taken in, so that it can reach neither the branch nor the record."""
    hidden = Denials.of(grants).hidden
    cleaners = names_of_filters(config, "clean")
    decoded = {
        path
        for path, name in filters_of(user, paths).items()
        if not has_one_form(config, name) and (name not in (LFS, *grants.filters) or name not in cleaners)
    }
    return decoded.union(filter(hidden.match, paths))


def _under(path: bytes, folders: Iterable[bytes]) -> bool:
    return any((path + b"/").startswith(folder + b"/") for folder in folders)


def _without(store: SnapshotStore, commit: str, never: list[bytes], paths: list[bytes]) -> str:
    """A commit's tree, less the paths that are in no snapshot."""
    with store.scratch() as scratch:
        git = store.git.on(scratch, scratch / "index")
        git.run("read-tree", commit)
        left_out = join(path for path in paths if _under(path, never))
        git.run("update-index", "--force-remove", "-z", "--stdin", data=left_out)
        return git.text("write-tree")


def _worth_taking(store: SnapshotStore, spec: WorkspaceSpec, paths: list[bytes], tracked: set[bytes]) -> list[bytes]:
    """Uncommitted paths, less caches, dependency folders and tackroom's own state."""
    marked = ignores.marked_directories(path for path in paths if path not in tracked)
    never = [*spec.never, *(path for directory in marked for path in ignores.generated_paths(directory, tracked))]
    paths = [path for path in paths if not _under(path, never)]
    if not (others := [path for path in paths if path not in tracked]):
        return paths
    with store.scratch() as scratch:
        (scratch / "files").mkdir()
        (scratch / "ignore").write_bytes(ignores.default_patterns(tracked))
        git = store.git.on(scratch / "files", scratch / "index").configured({"core.excludesFile": scratch / "ignore"})
        asked = join(b"./" + path for path in others)
        leftovers = set(split(git.attempt("check-ignore", "--no-index", "-z", "--stdin", data=asked).stdout))
    return [path for path in paths if b"./" + path not in leftovers]


def _untracked(store: SnapshotStore, spec: WorkspaceSpec, root: Path) -> list[bytes]:
    with store.scratch() as scratch:
        git = store.git.on(root, scratch / "index")
        scanner = Scanner(git, spec, scratch / "ignore", store.id_length, ours=False)
        try:
            return scanner.untracked(limit=MAX_FILES)
        except TooMany:
            raise _too_large(root, f"{MAX_FILES:,} files") from None


def _too_large(root: Path, limit: str) -> UsageError:
    return UsageError(
        f"{root} has more than {limit} outside git, which is the limit of what is copied for an agent. "
        "Name a smaller folder with --repo, or list what is not needed in a .gitignore file."
    )


def _copy(root: Path, paths: list[bytes], files: Path, *, executable_bit: bool) -> list[str]:
    """Make these paths of the workspace as they are in the project. Gives a note on any that could not be read."""
    if len(paths) > MAX_FILES:
        raise _too_large(root, f"{MAX_FILES:,} files")
    if sum(_status(root, path)[1] for path in paths) > MAX_BYTES:
        raise _too_large(root, f"{MAX_BYTES >> 30} GiB")
    modes = {path: _status(files, path)[0] for path in paths}
    unreadable = {path for path in paths if stat.S_ISREG(_status(root, path)[0]) and not _readable(root, path)}
    for path in set(paths) - unreadable:
        if modes[path]:
            safe_files.delete(files, path)
    for path in sorted(set(paths) - unreadable):
        if entry := safe_files.open_entry(root, path):
            target = files / os.fsdecode(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            with entry.content:
                if entry.mode == safe_files.LINK:
                    target.symlink_to(os.fsdecode(entry.content.read()))
                    continue
                with target.open("xb") as copy:
                    shutil.copyfileobj(entry.content, copy)
            if entry.mode == safe_files.PROGRAM if executable_bit else modes[path] & stat.S_IXUSR:
                target.chmod(0o755)
    return [f"Files that cannot be read are left out: {some(unreadable)}."] if unreadable else []


def _readable(root: Path, path: bytes) -> bool:
    return os.access(os.path.join(os.fsencode(root), path), os.R_OK)


def _status(root: Path, path: bytes) -> tuple[int, int]:
    """Mode and size, both zero for a path that is not there."""
    try:
        status = os.lstat(os.path.join(os.fsencode(root), path))
    except OSError:
        return 0, 0
    return status.st_mode, status.st_size
