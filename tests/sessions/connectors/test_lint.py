import pytest

from tackroom.control.organisation import parse_organisation
from tackroom.core.config import AgentConfig
from tackroom.core.connectors import Connector, Definition, Listing
from tackroom.core.errors import UsageError
from tackroom.sessions.connectors.lint import check_restrictions


def test_an_organisations_rule_may_name_a_tool_that_one_server_lacks_but_not_an_argument():
    policy = b"version: 1\npermissions:\n  deny:\n    - t.delete\n    - t.invite(too=*@example.org)\n"
    agent = parse_organisation(policy, "policy.yaml").governing(AgentConfig(""))
    listing = Listing({"invite": Definition("", {"properties": {"to": {}}})})
    with pytest.raises(UsageError, match=r"policy\.yaml:5: .* has no argument 'too'"):
        check_restrictions(Connector("t"), agent, listing, {})
