from tackroom.config.policy_diff import diff_policy
from tackroom.runtime.git.project import find_project
from tests.support.repos import make_repository

_MANIFEST = """\
version: 1
connectors: {netbox: {command: [serve]}}
agents: {coder: {harness: {connectors: [netbox]}, permissions: {allow: [%s]}}}
"""


def test_allowing_a_tool_whose_name_starts_like_net_is_listed_and_a_host_is_listed_once(tmp_path):
    root = make_repository(tmp_path / "project", {"tackroom.yaml": _MANIFEST % ""})
    (root / "tackroom.yaml").write_text(_MANIFEST % "netbox.delete, net(example.com)")
    assert diff_policy(find_project(root), None, "HEAD").granted == [
        "agent coder: reach net(example.com)",
        "agent coder: allow netbox.delete",
    ]
