import pytest

from tests.support.serving import running_server


@pytest.fixture(scope="session")
def server(tmp_path_factory, gitea):
    """Shared, so a test makes its own project. Its git has the bot's SSH key, and over HTTP only a project's token."""
    keys = gitea.git_environment(gitea.bot, http=False)
    with running_server(tmp_path_factory.mktemp("forge-server"), "--drain", "1s", env=keys) as running:
        yield running
