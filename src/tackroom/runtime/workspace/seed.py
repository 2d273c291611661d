"""Seeding a workspace: taking a session's first files from the user's project, without changing anything there."""

import os
import shutil
import stat
from collections.abc import Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.grants import Grants
from tackroom.core.util.durability import sync_path
from tackroom.core.workspace import DEFAULT_BRANCHES, FILTER_ADVICE, Base, BranchOptions, Snapshot
from tackroom.manifest import FILE_NAME
from tackroom.runtime import safe_files
from tackroom.runtime.checkout.extras import store_extras
from tackroom.runtime.checkout.granted_files import is_granted, links_among
from tackroom.runtime.checkout.submodules import store_submodules
from tackroom.runtime.git import identity
from tackroom.runtime.git.command import Blob, Git, format_paths, join, split
from tackroom.runtime.git.filters import LFS, filters_of, has_one_form, names_of_filters
from tackroom.runtime.git.project import (
    Preferences,
    Project,
    author_of,
    is_partial,
    local_branch,
    require_free_branch,
    resolve_base,
    uncommitted,
)
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.workspace import ignores
from tackroom.runtime.workspace.denials import Denials
from tackroom.runtime.workspace.scan import Scanner, TooManyFiles
from tackroom.runtime.workspace.snapshotter import Snapshotter
from tackroom.runtime.workspace.spec import WorkspaceSpec
from tackroom.runtime.workspace.working_forms import is_under, working_form

# For files that are copied: a plain directory's, or uncommitted ones. Committed files have no limit.
MAX_FILES = 50_000
MAX_BYTES = 1 << 30


@frozen
class SeedResult:
    """What seeding a workspace made."""

    base: Base
    # What the user should be told.
    notes: tuple[str, ...]
    spec: WorkspaceSpec


def seed(
    home: Path,
    session: str,
    directory: Path,
    project: Project,
    *,
    dirty: bool,
    branches: BranchOptions,
    grants: Grants,
    stored_under: Path | None = None,
) -> SeedResult:
    """Take a session's first snapshot. `stored_under` is the path that a project had before it moved.

    A plain directory's files are also left in the workspace's `directory`. A repository's are not written out.
    """
    stored_under = stored_under or project.root
    if home == project.root:
        raise UsageError(f"TACKROOM_HOME is the project itself, {home}. Set it to a directory of its own.")
    excluded = (str(home.relative_to(project.root)),) if home.is_relative_to(project.root) else ()
    if project.is_repository:
        with ThreadPoolExecutor() as pool:
            return _from_repository(
                home,
                session,
                project,
                excluded=excluded,
                dirty=dirty,
                branches=branches,
                grants=grants,
                stored_under=stored_under,
                pool=pool,
            )
    if branches != DEFAULT_BRANCHES:
        raise UsageError(f"{project.root} is not a git repository, so --base and --branch mean nothing. Drop them.")
    store = SnapshotStore.of(home, stored_under, "sha1")
    store.create()
    own = Preferences.of_user(Git.users(project.root)).ignore
    links = links_among(project.root, grants.files)
    spec = WorkspaceSpec(os.fsdecode(ignores.default_patterns(()) + own), excluded, granted_links=links)
    snapshotter = Snapshotter(store, session, directory, spec, base=None)
    paths = [path for path in _untracked(store, spec, project.root) if not is_granted(path, grants.files)]
    paths, notes = _readable_among(project.root, paths)
    _copy(project.root, paths, snapshotter.files, None)
    snapshot = snapshotter.save(spec.as_message("The folder"), always=True)
    note = f"{project.root} is not a git repository, so there will be no branch: `changes apply` brings the result in."
    return SeedResult(Base(str(project.root), "folder", snapshot), (note, *notes), spec)


def _from_repository(
    home: Path,
    session: str,
    project: Project,
    *,
    excluded: tuple[str, ...],
    dirty: bool,
    branches: BranchOptions,
    grants: Grants,
    stored_under: Path,
    pool: Executor,
) -> SeedResult:
    """Seed from a git repository. Most of the time goes into waiting for git, so `pool` runs some side by side."""
    root = project.root
    user = Git.users(project.root)
    heads = pool.submit(user.objects, "HEAD^{commit}", "refs/heads/tackroom")
    preferences = Preferences.of_repository(user)
    config = preferences.settings
    commit, in_the_way = heads.result()
    head = pool.submit(user.maybe, "symbolic-ref", "--quiet", "HEAD")
    status = pool.submit(uncommitted, user, untracked="all" if dirty else "normal")
    checkout = pool.submit(_identify, home, root)
    target = ""
    if branches.base is not None:
        if dirty:
            raise UsageError("--dirty starts from your files as they are, and --base from a commit. Give one of them.")
        commit, target = resolve_base(user, branches.base)
    if branches.branch is not None:
        require_free_branch(user, branches.branch)
    elif in_the_way:
        raise UsageError("Git cannot hold tackroom/ID beside your branch `tackroom`. Rename it with `git branch -m`.")
    store = SnapshotStore.of(home, stored_under, config.get("extensions.objectformat", "sha1"), project.family)
    store.create()
    notes = []
    top = None
    if commit:
        partial = is_partial(config)
        if partial and config.get("core.sparsecheckout") == "true" and _lacks_files(user, commit):
            raise UsageError(
                "This partial clone lacks the files outside its sparse checkout, and the agent gets all of them. "
                "Fetch them with `git sparse-checkout disable`."
            )
        top = store.import_history(user, commit, shallow=partial)
        if partial:
            notes.append("This is a partial clone, so the agent sees no history before HEAD.")
    else:
        notes.append("The repository has no commits yet.")

    files = working_form(store, user, preferences, top, excluded=excluded, filters=grants.filters)
    spec = replace(files.spec, may_filter=files.spec.may_filter or dirty, granted_links=links_among(root, grants.files))
    if commit:
        submodules = store_submodules(store, user, commit, files.pins)
        if absent := [os.fsencode(each.path) for each in submodules if not each.pack]:
            notes.append(
                f"These submodules are empty, since you do not have their pinned commits: {format_paths(absent)}. "
                "Fetch them with `git submodule update --init --recursive`."
            )
        start = (head.result() or "") if branches.base is None else (target or None)
        spec = replace(spec, extras=store_extras(store, user, config, commit, start=start, submodules=submodules))
    if files.stored:
        notes.append(
            f"The agent has only the LFS pointer or the stored form of these, and cannot edit them: "
            f"{format_paths(files.stored)}. {FILTER_ADVICE}"
        )
    clean = _first_snapshot(store, session, files.tree, spec)

    base = Base(
        root=str(root),
        kind="commit",
        snapshot=clean,
        commit=commit,
        branch=local_branch(head.result() or "") if branches.base is None else local_branch(target),
        family=project.family,
        checkout=checkout.result(),
        origin=identity.origin_of(config),
        target=target,
        change_branch=branches.branch or "",
        author=author_of(config),
    )
    tracked = set(files.tracked)

    def is_for_snapshots(path: bytes) -> bool:
        return path in tracked or not is_granted(path.rstrip(b"/"), grants.files)

    work = _worth_taking(store, spec, list(filter(is_for_snapshots, status.result())), tracked)
    # The manifest is read from the checkout, so it is in force whether it is committed or not.
    left = [path for path in work if path != FILE_NAME.encode()]
    if not dirty and left and branches.base is None:
        notes.append(f"Uncommitted work is left out: {format_paths(left)}. --dirty takes it in.")
    elif dirty and work:
        paths = [path for path in work if not path.endswith(b"/")]
        if nested := [path.rstrip(b"/") for path in work if path.endswith(b"/")]:
            paths += [
                path for path in _untracked(store, spec, root) if is_under(path, nested) and is_for_snapshots(path)
            ]
        if private := _private_among(user, config, paths, grants):
            notes.append(f"Uncommitted work in denied or encrypted files is left out: {format_paths(private)}.")
        paths = [path for path in paths if path not in private]
        paths, unreadable = _readable_among(root, paths)
        notes += unreadable
        committed = store.blobs(clean.tree, paths)
        with store.scratch() as scratch:
            snapshotter = Snapshotter(store, session, scratch, spec, base=None)
            snapshotter.begin_with_only(clean, committed)
            # Where the project's file system has no executable bit, the committed one stands.
            _copy(root, paths, snapshotter.files, committed if config.get("core.filemode") == "false" else None)
            snapshot = snapshotter.save(spec.as_message("Uncommitted work"), also=paths)
        if snapshot.tree != clean.tree:
            notes.append(f"Uncommitted work is taken in: {format_paths(set(work) - private)}.")
            return SeedResult(replace(base, kind="dirty", snapshot=snapshot), tuple(notes), spec)
    return SeedResult(base, tuple(notes), spec)


def _first_snapshot(store: SnapshotStore, session: str, tree: str, spec: WorkspaceSpec) -> Snapshot:
    """Commit a tree as a session's start. The user's commit is no parent: their history is not a session's."""
    parents = [word for parent in spec.parents for word in ("-p", parent)]
    commit = store.git.text("commit-tree", tree, *parents, data=f"{spec.as_message('The checkout')}\n".encode())
    ref = store.ref(session, "head")
    (store.snapshots / f"{ref}.lock").unlink(missing_ok=True)
    store.git.run("update-ref", ref, commit)
    sync_path((store.snapshots / ref).parent)
    return Snapshot(commit, tree)


def _lacks_files(user: Git, commit: str) -> bool:
    return b"\n?" in user.run("rev-list", "-1", "--objects", "--missing=print", commit)


def _identify(home: Path, root: Path) -> str:
    """The checkout's id. The first time, its location is recorded too."""
    checkout = identity.checkout_id(root)
    if checkout and identity.last_known_location(home, checkout) is None:
        identity.record_location(home, checkout, root)
    return checkout


def _private_among(user: Git, config: dict[str, str], paths: list[bytes], grants: Grants) -> set[bytes]:
    """The paths that the agent may not read. They are not taken in, so that they reach neither branch nor record."""
    hidden = Denials.of(grants).hidden
    cleaners = names_of_filters(config, "clean")
    decoded = {
        path
        for path, name in filters_of(user, paths).items()
        if not has_one_form(config, name) and (name not in (LFS, *grants.filters) or name not in cleaners)
    }
    return decoded.union(filter(hidden.match, paths))


def _worth_taking(store: SnapshotStore, spec: WorkspaceSpec, paths: list[bytes], tracked: set[bytes]) -> list[bytes]:
    """Uncommitted paths, less caches, dependency directories and tackroom's own state."""
    marked = ignores.marked_directories(path for path in paths if path not in tracked)
    never = [*spec.never, *(path for directory in marked for path in ignores.generated_paths(directory, tracked))]
    paths = [path for path in paths if not is_under(path, never)]
    others = [path for path in paths if path not in tracked]
    if not others:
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
        scanner = Scanner(git, spec, scratch / "ignore", store.id_length, is_workspace=False)
        try:
            return scanner.untracked(limit=MAX_FILES)
        except TooManyFiles:
            raise _too_large(root, f"{MAX_FILES:,} files") from None


def _too_large(root: Path, limit: str) -> UsageError:
    return UsageError(
        f"{root} has more than {limit} outside git, which is the limit of what is copied for an agent. "
        "Name a smaller directory with --repo, or list what is not needed in a .gitignore file."
    )


def _readable_among(root: Path, paths: list[bytes]) -> tuple[list[bytes], list[str]]:
    """The paths that can be copied, and a note on any that cannot be read."""
    if len(paths) > MAX_FILES:
        raise _too_large(root, f"{MAX_FILES:,} files")
    if sum(_status(root, path)[1] for path in paths) > MAX_BYTES:
        raise _too_large(root, f"{MAX_BYTES >> 30} GiB")
    unreadable = {path for path in paths if stat.S_ISREG(_status(root, path)[0]) and not _readable(root, path)}
    notes = [f"Files that cannot be read are left out: {format_paths(unreadable)}."] if unreadable else []
    return sorted(set(paths) - unreadable), notes


def _copy(root: Path, paths: list[bytes], files: Path, modes_from: Mapping[bytes, Blob] | None) -> None:
    """Copy those of these paths that the project has into an empty directory."""
    for path in paths:
        if entry := safe_files.open_entry(root, path):
            target = files / os.fsdecode(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            with entry.content:
                if entry.mode == safe_files.LINK:
                    target.symlink_to(os.fsdecode(entry.content.read()))
                    continue
                with target.open("xb") as copy:
                    shutil.copyfileobj(entry.content, copy)
            mode = entry.mode
            if modes_from is not None:
                mode = modes_from[path].mode if path in modes_from else safe_files.FILE
            if mode == safe_files.EXECUTABLE:
                target.chmod(0o755)


def _readable(root: Path, path: bytes) -> bool:
    return os.access(os.path.join(os.fsencode(root), path), os.R_OK)


def _status(root: Path, path: bytes) -> tuple[int, int]:
    """Mode and size, both zero for a path that is not there."""
    try:
        status = os.lstat(os.path.join(os.fsencode(root), path))
    except OSError:
        return 0, 0
    return status.st_mode, status.st_size
