from tackroom.control.projects.clones import ProjectClone
from tests.support.repos import make_repository


async def test_after_a_restart_the_manifest_is_read_from_the_clone_if_that_is_of_the_same_source(tmp_path):
    source = make_repository(tmp_path / "source", {"tackroom.yaml": "version: 1\nagents: {coder: {}}\n"})

    def started(source=source, branch="main"):
        return ProjectClone(tmp_path / "clone", str(source), branch)

    assert await started().last_seen() is None
    fetched = await started().fresh()
    source.rename(tmp_path / "gone")
    assert await started().last_seen() == fetched
    assert (await started(tmp_path / "gone").last_seen(), await started(branch="other").last_seen()) == (None, None)
