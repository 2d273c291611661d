"""The loop over HTTP, by polling alone, with the server killed at each stage by a proxy before the real Gitea."""

import signal
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from tests.pull_requests.shop import Served
from tests.pull_requests.story import play, story_files
from tests.support.serving import running_server


class Killer:
    """Kills the server when the forge has carried out a write, and before the server hears so. Then it restarts it."""

    def __init__(self, server):
        self.server, self.killed_at, self.restarted = server, [], threading.Event()
        self.restarted.set()

    def kill(self, stage):
        self.restarted.clear()
        self.killed_at.append(stage)
        self.server.stop(signal.SIGKILL)
        self.server.start()
        self.restarted.set()


@contextmanager
def proxy_before(gitea, after_write):
    client = httpx2.Client(trust_env=False, timeout=60)

    class Forwarding(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
            answer = client.request(self.command, gitea.url + self.path, headers=headers, content=body)
            is_write = self.command != "GET" and not self.path.endswith("git-upload-pack")
            if is_write and after_write(self.command, self.path, body):
                return
            self.send_response(answer.status_code)
            for name, value in answer.headers.items():
                if name not in ("content-encoding", "content-length", "transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(answer.content)))
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = do_PATCH = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarding) as proxy, client:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


def test_the_loop_holds_with_the_server_killed_after_its_writes_and_in_each_turn(gitea, tmp_path):
    with running_server(tmp_path, "--drain", "1s") as server:
        killer, seen, stop = Killer(server), set(), threading.Event()
        one_at_a_time = threading.Lock()

        def after_write(method, path, body):
            stage = next(each for each in reversed(path.split("/")) if not any(map(str.isdigit, each)))
            # A write that came again would be a duplicate, which the story then finds on the forge. A status or a
            # description only replaces the one before, so one kill is enough for all of those.
            write = (method, stage) if method == "PATCH" or stage == "statuses" else (path, body)
            if write in seen:
                return False
            seen.add(write)
            with one_at_a_time:
                killer.kill(stage)
            return True

        def kill_in_each_turn():
            """Each turn of the script leaves the files in a state of their own, before its answer is judged."""
            while not stop.wait(0.03):
                for files in server.home.glob("work/sessions/*/files"):
                    with suppress(OSError):
                        now = ((files / "lib.txt").read_text(), (files / "NEWS").exists())
                        if now not in seen and now[0]:
                            seen.add(now)
                            with one_at_a_time:
                                killer.kill("turn")

        send = server.http.send

        def patiently(*given, **options):
            """The test's own requests wait for the server, as a person would."""
            for _ in range(20):
                killer.restarted.wait(60)
                try:
                    return send(*given, **options)
                except httpx2.TransportError:
                    continue
            raise AssertionError("the server never came back")

        server.http.send = patiently
        watcher = threading.Thread(target=kill_in_each_turn)
        watcher.start()
        try:
            with proxy_before(gitea, after_write) as url:
                repository = gitea.new_repository(story_files({"url": url, "poll": "1s"}, tries=4))
                play(Served(server, repository, f"{url}/{repository.path}.git"), tmp_path)
        finally:
            stop.set()
            watcher.join()
            killer.restarted.wait(60)

    assert {"turn", "comments", "git-receive-pack", "pulls", "statuses", "reviews"} <= set(killer.killed_at)
