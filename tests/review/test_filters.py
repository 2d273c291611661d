"""Files under real git filters: base64, git-crypt and Git LFS. The model is scripted."""

import shutil

import pytest

from tackroom.testing import call
from tests.review.scenes import add_remote, all_objects, changed, project_with
from tests.support.command import warm
from tests.support.filters import use_base64, use_filter, use_git_crypt, use_lfs
from tests.support.repos import commit, git, write_files
from tests.support.sessions import results

ROWS = "".join(f"{number},row\n" for number in range(100_000))
each_filter = pytest.mark.parametrize(("use", "name"), [(use_base64, "base64"), (use_git_crypt, "git-crypt")])


def with_secrets(tmp_path, use):
    project = project_with(tmp_path, {"README": "A project.\n"})
    use(project, "secrets/**")
    commit(project, {"secrets/db.env": "PASSWORD=made-up-1\n"})
    return project


def with_lfs(tmp_path):
    project = project_with(tmp_path, {"README": "A project.\n"})
    use_lfs(project, "*.csv")
    commit(project, {"rows.csv": ROWS})
    return project


@each_filter
def test_an_encoded_file_is_not_decoded_for_the_agent_and_an_edit_to_it_is_refused(tmp_path, use, name):
    project = with_secrets(tmp_path, use)
    steps = ("cat secrets/db.env; echo MORE=1 >> secrets/db.env; touch other", "mv secrets/db.env public.env")
    result, model = changed(project, *steps)
    assert "made-up-1" not in str(results(model))
    assert all("An edit would corrupt them" in told and "secrets/db.env" in told for told in results(model))
    assert result.changed_files == ["other"] and "secrets/db.env" in result.warnings[0]
    warm(project, "changes", "merge", "last")
    assert (project / "secrets/db.env").read_text() == "PASSWORD=made-up-1\n"


@each_filter
@pytest.mark.parametrize("command", ["merge", "apply"])
def test_a_granted_filter_is_decoded_and_the_edit_lands_rightly(tmp_path, use, name, command):
    project = with_secrets(tmp_path, use)
    step = "git status --short; echo MORE=made-up-2 >> secrets/db.env; cat secrets/db.env"
    result, model = changed(project, step, runtime={"filters": [name]}, record="full")
    assert results(model)[0].startswith("PASSWORD=made-up-1\nMORE=made-up-2")
    assert b"made-up" not in all_objects(project) and "digests in place of its content" in result.warnings[0]
    warm(project, "changes", command, "last")
    assert (project / "secrets/db.env").read_text() == "PASSWORD=made-up-1\nMORE=made-up-2\n"


@each_filter
@pytest.mark.parametrize("command", ["merge", "apply"])
def test_an_encoded_file_that_is_moved_or_copied_is_not_encoded_twice(tmp_path, use, name, command):
    project = with_secrets(tmp_path, use)
    changed(project, "cp secrets/db.env secrets/copy.env; mv secrets/db.env secrets/moved.env")
    warm(project, "changes", command, "last")
    assert {path.name: path.read_text() for path in (project / "secrets").iterdir()} == {
        "copy.env": "PASSWORD=made-up-1\n",
        "moved.env": "PASSWORD=made-up-1\n",
    }


def test_a_new_key_in_an_encrypted_directory_leaves_only_encrypted_even_with_a_full_record(tmp_path):
    project = with_secrets(tmp_path, use_git_crypt)
    remote = add_remote(project)
    changed(
        project, call("write", path="secrets/api.key", content="made-up-key\n"), "cat secrets/api.key", record="full"
    )
    warm(project, "changes", "push", "last")
    assert b"made-up-key" not in all_objects(remote) and git(remote, "for-each-ref", "refs/tackroom")
    warm(project, "changes", "merge", "last")
    assert (project / "secrets/api.key").read_text() == "made-up-key\n"


def test_in_a_locked_repository_no_plaintext_can_be_added(tmp_path):
    project = with_secrets(tmp_path, use_git_crypt)
    git(project, "crypt", "lock")
    result, model = changed(project, "echo made-up-key > secrets/api.key")
    assert "a git filter that is not set up here" in results(model)[0]
    assert result.branch is None and "secrets/api.key" in result.warnings[0]


@pytest.mark.parametrize("command", ["merge", "apply"])
def test_an_encrypted_directory_moves_with_its_attributes_and_never_loses_them(tmp_path, command):
    project = with_secrets(tmp_path, use_git_crypt)
    rename = "sed -i s,^secrets/,vault/, .gitattributes"
    result, model = changed(project, rename, "rm .gitattributes", "git mv secrets vault")
    assert result.branch is None and all("put back" in told for told in results(model))
    changed(project, f"git mv secrets vault; {rename}")
    warm(project, "changes", command, "last")
    git(project, "add", "--all")
    assert (project / "vault/db.env").read_text() == "PASSWORD=made-up-1\n" and b"made-up" not in all_objects(project)


def test_a_path_that_the_change_itself_marks_as_encrypted_is_never_delivered_in_the_clear(tmp_path):
    project = project_with(tmp_path, {"README": ""})
    mark, write = "echo 'prod.env filter=git-crypt' > .gitattributes", "echo made-up-key > prod.env"
    assert changed(project, f"{mark}; {write}")[0].changed_files == [".gitattributes"]
    result, _ = changed(project, write, mark)
    assert result.status == "failed" and "git-crypt, which is not set up" in result.error
    assert b"made-up-key" not in all_objects(project)


def test_a_full_record_has_no_key_that_was_written_under_a_filter_and_never_saved(tmp_path):
    project = with_secrets(tmp_path, use_git_crypt)
    changed(project, "echo made-up-key > secrets/draft; rm secrets/draft; touch other", record="full")
    assert b"made-up-key" not in all_objects(project)


def test_the_agents_own_git_works_on_lfs_files(tmp_path):
    project = with_lfs(tmp_path)
    commit(project, {"old.csv": "1,old\n"})
    steps = (
        "echo x >> rows.csv; git status -s; git checkout -- rows.csv; git rm -q old.csv; git status -s; wc -l rows.csv"
    )
    result, model = changed(project, steps, "git mv rows.csv moved.csv; git stash -q; git stash pop -q; git status -s")
    assert results(model)[0].splitlines()[:3] == [" M rows.csv", "D  old.csv", "100000 rows.csv"]
    assert (result.changed_files, result.warnings) == (["moved.csv", "old.csv", "rows.csv"], [])
    warm(project, "changes", "merge", "last")
    assert (project / "moved.csv").read_text() == ROWS


def test_a_filter_that_fails_delivers_no_plaintext(tmp_path):
    project = project_with(tmp_path, {"README": ""})
    use_filter(project, "*.key", "broken", "false", "rot13")
    commit(project, {"README": "A project.\n"})
    result, _ = changed(project, "echo made-up-key > api.key")
    assert (result.status, result.branch) == ("failed", None) and b"made-up-key" not in all_objects(project)


def test_uncommitted_plaintext_of_an_encrypted_file_is_not_taken_in(tmp_path):
    project = with_secrets(tmp_path, use_git_crypt)
    write_files(project, {"secrets/db.env": "PASSWORD=made-up-3\n", "secrets/new.env": "made-up-4", "README": "Mine\n"})
    done = warm(project, "exec", "--dirty", "--", "sh", "-c", "cat README; grep -r made-up secrets; true")
    assert done.out == "Mine\n" and "encrypted files is left out: secrets/db.env, secrets/new.env" in done.err


@pytest.mark.parametrize("command", ["merge", "apply"])
def test_the_agent_has_the_content_of_an_lfs_file_and_its_row_is_added_to_it(tmp_path, command):
    project = with_lfs(tmp_path)
    result, model = changed(
        project, "git status --short; git checkout -q .; wc -l < rows.csv; echo new,row >> rows.csv"
    )
    assert results(model)[0].startswith("100000") and result.warnings == []
    assert git(project, "show", f"{result.branch}:rows.csv").startswith("version https://git-lfs")
    warm(project, "changes", command, "last")
    assert (project / "rows.csv").read_text() == f"{ROWS}new,row\n"


def test_an_edit_to_a_pointer_is_refused_and_nothing_is_downloaded(tmp_path):
    project = with_lfs(tmp_path)
    write_files(project, {"rows.csv": git(project, "show", "HEAD:rows.csv") + "\n"})
    shutil.rmtree(project / ".git/lfs/objects")
    result, model = changed(
        project, "echo new,row >> rows.csv", "cp rows.csv /tmp; echo more | cat /tmp/rows.csv - > b.csv"
    )
    assert ["Git LFS pointer" in told for told in results(model)] == [True, True]
    assert result.branch is None and "rows.csv, b.csv" in result.warnings[0]


def test_a_large_new_lfs_file_goes_to_the_remote_through_lfs_even_with_a_full_record(tmp_path):
    project = with_lfs(tmp_path)
    remote = add_remote(project)
    track = "echo '*.bin filter=lfs -text' >> .gitattributes; head -c 30M /dev/urandom > model.bin"
    result, model = changed(project, track, record="full")
    assert "very large" in results(model)[0] and "1 file, of 30 MiB" in result.warnings[0]
    warm(project, "changes", "push", "last")
    assert len(all_objects(remote)) < 1 << 20 and len(all_objects(project)) < 1 << 20
    assert 30 << 20 in [path.stat().st_size for path in remote.glob("lfs/objects/*/*/*")]
