"""A small ACP agent that follows a plan, well or badly. It needs only Python, and keeps its place in its folder.

Each act of the plan is [VERB, ...]. `say` ends a turn, and `{told}` in its text is the last prompt.
"""

import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

PLAN, LOADS = json.loads(sys.argv[1]), "--no-load" not in sys.argv
PLACE = Path(os.environ["TACKROOM_GUEST_FOLDER"], "place")
OPTIONS = [
    {"optionId": f"id-{kind}", "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")
]
heard = {}


class Cancelled(Exception):
    pass


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, /, **fields):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}})


def post(url, body):
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    try:
        return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))
    except urllib.error.HTTPError as error:
        return json.load(error)


def permitted(call):
    send(id="ask", method="session/request_permission", params={"sessionId": "s", "toolCall": call, "options": OPTIONS})
    while (message := json.loads(sys.stdin.readline())).get("id") != "ask":
        if message.get("method") == "session/cancel":
            raise Cancelled
    return message["result"]["outcome"].get("optionId") == "id-allow_once"


def shell(number, command, *, asks):
    call = {"toolCallId": f"c{number}", "title": "Run", "kind": "execute", "rawInput": {"command": command}}
    update("tool_call", status="pending" if asks else "in_progress", **call)
    ran = (not asks or permitted(call)) and subprocess.run(command, shell=True, capture_output=True, text=True)
    content = [{"type": "content", "content": {"type": "text", "text": ran.stdout + ran.stderr if ran else "refused"}}]
    PLACE.write_text(str(number + 1))
    status = "completed" if ran and not ran.returncode else "failed"
    update("tool_call_update", toolCallId=call["toolCallId"], status=status, content=content)


def act(number, verb, given=None, arguments=None):
    if verb in ("ask", "run"):
        shell(number, given, asks=verb == "ask")
    elif verb == "edit":
        diffs = [{"type": "diff", "path": os.path.abspath(path), "oldText": "", "newText": "new"} for path in given]
        heard["edit"] = permitted({"toolCallId": f"c{number}", "kind": "edit", "content": diffs})
    elif verb == "reworded":
        call = {"toolCallId": f"c{number}", "title": "Look", "kind": "search"}
        update("tool_call", status="in_progress", **call)
        if permitted(call | {"rawInput": {"command": given}}):
            subprocess.run(given, shell=True, capture_output=True)
    elif verb == "unreported":
        subprocess.run(given, shell=True, capture_output=True)
    elif verb == "model":
        body = {"model": "any", "messages": [{"role": "user", "content": f"Act {number}"}]}
        heard["model"] = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    elif verb == "mcp":
        PLACE.write_text(str(number + 1))
        params = {"name": given, "arguments": arguments} if given else {}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call" if given else "tools/list", "params": params}
        heard["mcp"] = post(heard["servers"][0]["url"], body)["result"]
    elif verb == "notice":
        update("agent_message_chunk", content={"type": "text", "text": given})
    elif verb == "print":
        print(given, flush=True)
    elif verb in ("hang", "crash"):
        PLACE.write_text(str(number + 1))
        update("plan", entries=[])
        time.sleep(600) if verb == "hang" else sys.exit("It all went wrong")


def turn():
    for number in range(int(PLACE.read_text()) if PLACE.exists() else 0, len(PLAN)):
        if PLAN[number][0] == "say":
            PLACE.write_text(str(number + 1))
            update("agent_message_chunk", content={"type": "text", "text": PLAN[number][1].format(**heard)})
            return
        act(number, *PLAN[number])
        PLACE.write_text(str(number + 1))


for line in sys.stdin:
    message = json.loads(line)
    method, params, result = message.get("method"), message.get("params", {}), {}
    if method == "initialize":
        able = {"loadSession": LOADS, "mcpCapabilities": {"http": True}}
        result = {"protocolVersion": 1, "agentCapabilities": able, "agentInfo": {"name": "planned", "version": "1"}}
    elif method in ("session/new", "session/load"):
        heard["servers"], result = params["mcpServers"], {"sessionId": "s"}
        update("available_commands_update", availableCommands=[{"name": "review", "description": "Reviews"}])
    elif method == "session/prompt":
        heard["told"], result = params["prompt"][0]["text"], {"stopReason": "end_turn"}
        try:
            turn()
        except Cancelled:
            result = {"stopReason": "cancelled"}
    if method and "id" in message:
        send(id=message["id"], result=result)
