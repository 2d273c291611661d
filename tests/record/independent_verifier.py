"""A verifier written from docs/reference/record-format.md alone, with the stdlib and git: python FILE [COMMIT]"""

import hashlib
import json
import subprocess
import sys


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def verify(path, commit=None):
    with open(path, "rb") as file:
        first, *lines, last = file.readlines()
    assert json.loads(first) == {"tackroom_record": 1}, "format"
    blobs, chains, reported = set(), {}, []
    for line in lines:
        value = json.loads(line)
        if "blob" in value:
            assert sha256(value["text"].encode()) == value["blob"], "blob"
            blobs.add(value["blob"])
        elif "session" in value:
            previous, chain, children = value["session"], chains.setdefault(value["session"], {}), {}
        else:
            previous, data = sha256(previous.encode() + b"\n{" + line[75:-1]), value["data"]
            assert (value["hash"], value["seq"]) == (previous, len(chain) + 1), f"event {len(chain) + 1}"
            left_out = value.get("salted") and not blobs
            assert left_out or all(name in blobs for _, name in value.get("blobs", ())), "missing blob"
            chain[previous] = value
            if value["kind"] == "delegated":
                children[data["call"]] = data["child"]
            elif value["kind"] == "child_stopped" and data["report"]["head"]:
                reported.append((children[data["call"]], data["report"]["head"]))
    assert all(head in chains.get(child, ()) for child, head in reported), "child"
    assert last == b'{"end":"%b"}\n' % sha256(b"".join([first, *lines])).encode(), "end"
    if commit:
        form = "--format=%T %(trailers:key=Tackroom-Session,key=Tackroom-Record,valueonly)"
        tree, session, head = subprocess.check_output(["git", "log", "-1", form, commit], text=True).split()
        seal = chains[next(iter(chains))].get(head, {})
        assert (session, seal.get("kind")) == (next(iter(chains)), "sealed"), "trailer"
        assert seal["data"]["tree"] == tree, "tree"


if __name__ == "__main__":
    verify(*sys.argv[1:])
