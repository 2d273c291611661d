import pytest

from tackroom.control.policy.organisation import parse_organisation
from tackroom.core.config.agent import AgentConfig
from tackroom.core.connectors import Connector, ToolDefinition, ToolListing
from tackroom.core.errors import UsageError
from tackroom.sessions.connectors.lint import check_restrictions


def test_an_organisations_rule_may_name_a_tool_that_one_server_lacks_but_not_an_argument():
    policy = b"version: 1\npermissions:\n  deny:\n    - t.delete\n    - t.invite(too=*@example.org)\n"
    agent = parse_organisation(policy, "policy.yaml").governing(AgentConfig(""))
    listing = ToolListing({"invite": ToolDefinition("", {"properties": {"to": {}}})})
    with pytest.raises(UsageError, match=r"policy\.yaml:5: .* has no argument 'too'"):
        check_restrictions(Connector("t"), agent, listing, {})
