import pytest

from tackroom.testing import say
from tests.support.repos import make_repository
from tests.support.sessions import results, scripted


@pytest.fixture
def play(tmp_path):
    """Plays replies in a real sandbox, on a project of these files, and gives the results that the model saw."""

    def playing(files, *replies, **settings):
        project = make_repository(tmp_path / "project", files)
        agent, model = scripted(*replies, say("Done."), repo=project, **settings)
        playing.result = agent.run("Go")
        playing.model = model
        playing.project = project
        assert playing.result.status == "finished", playing.result
        return results(model)

    return playing
