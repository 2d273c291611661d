"""A small MCP server of the 2025-06-18 revision on stdio. It needs only the standard library, so it starts quickly.

Its argument names a JSON file that lists its tools, and is read anew for each request. A tool's name says what it does.
"""

import json
import os
import sys
import time
import urllib.request


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def get(url, headers):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, headers=headers)).read().decode()
    except OSError as error:
        return f"failed: {error}"


def call(name, arguments, meta):
    if "url" in arguments:
        got = get(arguments["url"], {"authorization": f"Bearer {os.environ.get('TOKEN')}"})
    if name == "get":
        return text(got)
    if name == "die":
        sys.exit("out of cheese")
    if name == "stall":
        time.sleep(300)
    if name == "read":
        return text(open(arguments["path"]).read() if os.path.exists(arguments["path"]) else "no such file")
    if name == "env":
        return text(json.dumps(dict(os.environ)))
    if name == "big":
        return text("".join(f"line {number:07}\n" for number in range(400_000)))
    if name == "half":
        return text("cut \ud83d")
    if name == "give":
        return arguments["result"]
    if name == "announce":
        send(method="notifications/tools/list_changed")
    return text(json.dumps({"tool": name, "arguments": arguments, "key": meta.get("tackroom/operationKey")}))


def main():
    print("Starting up, on the wrong stream.", flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        method, params = request.get("method"), request.get("params", {})
        if "id" not in request:
            continue
        if method == "initialize":
            info = {"name": "test", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        elif method == "tools/list":
            with open(sys.argv[1]) as file:
                tools, start = json.load(file), int(params.get("cursor", 0))
            result = {"tools": tools[start : start + 64]} | (
                {"nextCursor": str(start + 64)} if tools[start + 64 :] else {}
            )
        elif method == "tools/call" and params["name"] != "refuse":
            result = call(params["name"], params.get("arguments", {}), params.get("_meta", {}))
        else:
            send(id=request["id"], error={"code": -32000, "message": "Not today"})
            continue
        send(id=request["id"], result=result)


if __name__ == "__main__":
    main()
