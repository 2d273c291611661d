import pytest

from tackroom.testing import say, shell
from tests.support.sessions import scripted


@pytest.mark.parametrize(
    ("made", "check", "outcome"),
    [
        ("touch test a", "nosuchtest -q", "could_not_start"),
        ("touch a", "python3 -m nosuchmodule -q", "could_not_start"),
        ("touch a", "./missing.sh", "could_not_start"),
        ("echo true > run.sh", "./run.sh", "failed"),
        ("echo nosuchprogram > run.sh", "bash run.sh", "failed"),
        ("mkdir src; touch src/tool.py", "python3 -m tool", "failed"),
    ],
)
def test_a_check_that_cannot_start_is_told_from_one_that_the_agent_broke(made, check, outcome):
    result = scripted(shell(made), say("Ok."), sandbox="bwrap", checks=[check], revisions=0)[0].run("Go")
    assert [each.outcome for each in result.checks] == [outcome]
