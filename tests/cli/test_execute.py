import subprocess
import sys

from tackroom.testing import say, shell
from tests.support.command import TACKROOM, script, tackroom
from tests.support.repos import commit
from tests.support.servers import packages, serving


def test_exec_passes_on_stdio_and_the_exit_code_and_leaves_nothing(project, home):
    command = [TACKROOM, "exec", "--", "sh", "-c", "cat a.txt -; echo problem >&2; touch b; exit 7"]
    done = subprocess.run(command, cwd=project, input=b"\0\xff", capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (7, b"one\n\0\xff", b"problem\n")
    assert not (project / "b").exists() and not list(home.glob("work/sessions/*"))
    assert tackroom(project, "exec", "ls", "-a", code=0).out == ".\n..\n.git\na.txt\n"
    tackroom(project, "exec", "--", "no-such-program", code=127)


def test_the_inner_commands_json_flag_is_not_taken_for_ours(project):
    (project / "tackroom.yaml").write_text("version: 1\nagnets: {}\n")
    assert tackroom(project, "exec", "--", "echo", "--json", code=2).out == ""


def test_exec_has_the_agents_grants_and_says_what_was_refused(project):
    with serving() as server:
        rules = f"{{allow: ['net({server.place})'], deny: [read(a.txt)]}}"
        agent = f"{{runtime: {{env: {{MODE: test}}}}, permissions: {rules}}}"
        commit(project, {"tackroom.yaml": f"version: 1\nagents: {{coder: {agent}, other: {{}}}}"})
        line = f"echo $MODE; ls; curl -s {server.url} https://unlisted.example.com"
        tackroom(project, "exec", "--agent", "coder", "--", "true", code=2)
        done = tackroom(project, "exec", "--agent", "coder", "--trust", "--", "sh", "-c", line)
    assert done.out == "test\ntackroom.yaml\nhello\n" and "net(unlisted.example.com)" in done.err


def test_a_runs_summary_gives_the_rule_that_would_allow_each_refusal(project):
    out = tackroom(
        project, "run", "Go", *script(project, shell("curl -s http://unlisted.example.com/a"), say("Ok."))
    ).out
    assert (
        "--allow 'net(GET unlisted.example.com/a)' or, for the whole host, --allow 'net(unlisted.example.com)'" in out
    )


def test_setup_has_its_own_network_and_is_cached_for_later_sessions_and_checks(project):
    with serving(packages) as index:
        install = f"{sys._base_executable} -m venv .venv && .venv/bin/pip install -q -i {index.url}/simple -r needs.txt"
        refused = "curl -sf https://files.example.com"

        def manifest(run):
            step = f"{{run: '{run}', net: ['{index.place}'], inputs: [needs.txt]}}"
            commit(
                project,
                {
                    "tackroom.yaml": f"version: 1\nagents: {{a: {{runtime: {{setup: [{step}]}}}}}}",
                    "needs.txt": "greeting",
                },
            )

        use = "python -c 'import greeting'"
        run = (
            "run",
            "Go",
            "--trust",
            *script(project, shell(f"{use} && ! curl -s {index.url} && touch b"), say("Ok.")),
        )
        manifest(refused)
        assert f"net: [{index.place}, files.example.com]" in tackroom(project, *run, code=1).err

        manifest(install)
        assert "Setting up" in tackroom(project, *run, "--check", use, code=0).out
        downloads = len(index.seen)
        again = tackroom(project, *run, "--check", use, "--json", code=0)
    assert "(cached)" in again.err and again.json["changed_files"] == ["b"] and len(index.seen) == downloads
