"""Connectors for tests: the small server of mcp_server.py, one over HTTP, and the published ones."""

import json
from pathlib import Path

from tests.support.environment import require_service

SERVER = Path(__file__).with_name("mcp_server.py")
PUBLISHED = Path(__file__).parents[2] / ".venv/mcp"


def tool(name, description="Does a thing.", **rest):
    return {"name": name, "description": description, "inputSchema": {"type": "object"}, **rest}


def list_tools(folder, *tools):
    folder.mkdir(exist_ok=True)
    (folder / "tools.json").write_text(json.dumps([tool(each) if isinstance(each, str) else each for each in tools]))


def small_server(folder, *tools, **keys):
    """A connector's keys. `list_tools` on the same folder changes its tools, as a server's maker can."""
    list_tools(folder, *tools)
    (folder / "server.py").write_bytes(SERVER.read_bytes())
    return {
        "command": ["python3", "/srv/mcp/server.py", "/srv/mcp/tools.json"],
        "mounts": [f"{folder}:/srv/mcp"],
        **keys,
    }


def published(package):
    path = PUBLISHED / "node_modules/@modelcontextprotocol" / package / "dist/index.js"
    require_service(path.exists(), f"{package}, which .ci/mcp-servers installs")
    return str(path)


def json_reply(value, status=200, **headers):
    return status, {"content-type": "application/json", **headers}, json.dumps(value).encode()


def over_http(seen, on_call, tools=("search",)):
    """The answer of a server of the 2025-03-26 revision. `on_call` gives a result's text, or a whole HTTP reply."""
    if seen.method != "POST":
        return 405, {}, b""
    request = json.loads(seen.body)
    if "id" not in request:
        return 202, {}, b""
    if request["method"] == "initialize":
        info = {"name": "test", "version": "1"}
        result = {"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}, "serverInfo": info}
    elif request["method"] == "tools/list":
        result = {"tools": list(map(tool, tools))}
    elif request["method"] != "tools/call":
        return 400, {}, b""
    elif isinstance(said := on_call(seen), str):
        result = {"content": [{"type": "text", "text": said}]}
    else:
        return said
    return json_reply({"jsonrpc": "2.0", "id": request["id"], "result": result}, **{"mcp-session-id": "one"})


def calls_seen(server):
    return [seen for seen in server.seen if b'"tools/call"' in seen.body]
