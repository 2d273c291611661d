import pytest

from tackroom import Agent, UsageError
from tackroom.api.permissions import policy_config
from tackroom.core.config.agent import DEFAULT_TOOLS, AgentConfig
from tackroom.core.tool import Intent
from tackroom.steps.authorise import decide_call

RULES = {
    "default": "ask",
    "allow": [f"shell({pattern})" for pattern in ("cd *", "git status *", "git log *", "head *", "grep *")],
    "deny": ["shell(git clean *)"],
}


def decide(tool, intent, permissions, arguments=None, sandbox="bwrap"):
    config = AgentConfig("", tools=DEFAULT_TOOLS, sandbox=sandbox, policy=policy_config(permissions))
    return decide_call(config, tool, arguments or {}, intent, "/project", {})


def on(command, permissions=RULES, **options):
    return decide("shell", Intent(command=command), permissions, **options)


@pytest.mark.parametrize(
    "command",
    [
        "cd src && git log 2>&1 | head -5",
        'grep "git clean; x" notes.txt',
        "git status",
        "git log # git clean",
        "head $(git log)",
        "git log $REV >/dev/null",
        "grep -r x *.py",
        "git   'status'",
    ],
)
def test_a_line_of_allowed_commands_is_allowed(command):
    assert on(command).decision == "allow"


@pytest.mark.parametrize(
    ("command", "part"),
    [
        ("cd src && python3 x.py", "python3 x.py"),
        ("git statusx", "git statusx"),
        ("./git status", "./git status"),
        ("GIT_PAGER=x git log", "GIT_PAGER=x git log"),
        ("PATH=.; git log", "PATH=."),
        ("head <(rm x)", "rm x"),
        ("'git status' x", "'git status' x"),
    ],
)
def test_any_other_command_asks_and_is_named(command, part):
    assert (on(command).decision, on(command).part) == ("ask", part)


@pytest.mark.parametrize(
    "command",
    [f"git status {joint} git clean -fd" for joint in ("&&", ";", "&", "\n", "||", "|")]
    + ["(git clean)", "head $(git clean)", "head `git clean`", "A=1 git clean", "timeout 5 git clean", "git -C . clean"]
    + ["/usr/bin/git clean", "sh -c 'git clean'", 'bash -lc "cd x; git clean"', "env A=1 nice -n 3 git clean"]
    + ["g'it' cl\\ean", "eval git clean", "git >log clean", "cd x && git 2>log clean", "if true; then git clean; fi"]
    + ["f() { git clean; }", "X=$(git clean)", "cat <<E\n$(git clean)\nE", "find . -exec git clean \\;", "! git clean"]
    + ["sudo sh -c 'timeout 1 git clean'", "git \\\n clean", "git clean 'unclosed"],
)
def test_a_denied_command_is_found_however_it_is_dressed(command):
    assert (on(command).decision, on(command).rule) == ("deny", "shell(git clean *)")


@pytest.mark.parametrize(
    "command",
    [
        "$CMD",
        "echo 'unclosed",
        "git $X",
        "git cl{ean,}",
        "git cle*n",
        'sh -c "$X"',
        "echo x | sh",
        "git cl\\\nean",
        "cat <<E\n`git clean`\nE",
        "$'git' clean",
        "eval " * 20 + "ls",
    ],
)
def test_what_cannot_be_read_asks_wherever_a_rule_restricts(command):
    assert on(command, {"deny": ["shell(git clean *)"], "allow": ["shell"]}).decision == "ask"
    assert on(command, {}).decision == "allow"
    assert on(command, {"deny": ["shell"]}).decision == "deny"


@pytest.mark.parametrize(
    "command", ["rm *.pyc", "echo $HOME", "bash build.sh", "cat <<'E'\n`rm -rf x`\nE", "git add $F"]
)
def test_what_plainly_is_something_else_does_not_ask(command):
    assert on(command, {"deny": ["shell(rm -rf *)", "shell(git clean *)"]}).decision == "allow"


def test_deny_beats_ask_beats_allow():
    every = {"allow": ["shell(ls *)"], "ask": ["shell(ls *)"], "deny": ["shell(ls *)"]}
    assert [on("ls", dict(list(every.items())[:count])).decision for count in (1, 2, 3)] == ["allow", "ask", "deny"]


@pytest.mark.parametrize(
    ("tool", "intent", "decision"),
    [
        ("read", Intent(reads="secrets/key"), "deny"),
        ("read", Intent(reads="/project/src/../secrets/key"), "deny"),
        ("read", Intent(reads="secrets/a\nb"), "deny"),
        ("search", Intent(reads="secrets/deep"), "deny"),
        ("edit", Intent(reads="secrets/key", writes="secrets/key"), "deny"),
        ("write", Intent(writes="./migrations/1.sql"), "ask"),
        ("shell", Intent(command="echo x >> migrations/1.sql"), "ask"),
        ("read", Intent(reads="migrations/1.sql"), "allow"),
        ("write", Intent(writes="src/secrets.py"), "allow"),
    ],
)
def test_path_rules_cover_every_tool_that_names_the_path(tool, intent, decision):
    assert decide(tool, intent, {"deny": ["read(secrets/**)"], "ask": ["edit(./migrations/**)"]}).decision == decision


def test_with_no_sandbox_shell_and_writes_ask_and_reads_do_not():
    intents = {"shell": Intent(command="ls"), "write": Intent(writes="a"), "read": Intent(reads="a")}
    found = [decide(tool, intent, {"default": "allow"}, sandbox="none").decision for tool, intent in intents.items()]
    assert found == ["ask", "ask", "allow"]
    echo = {"allow": ["shell(echo *)", "edit(**)"]}
    assert [on(line, echo, sandbox="none").decision for line in ("echo x > a", "echo x > /etc/a", "echo x > ~/a")] == [
        "allow",
        "ask",
        "ask",
    ]


@pytest.mark.parametrize(
    ("arguments", "decision"),
    [
        ({"to": ["a@example.com"], "amount": 5.0}, "allow"),
        ({"to": ["a@example.com", "b@example.org"], "amount": 5.0}, "ask"),
        ({"to": ["a@example.com", "BOSS@example.com "], "amount": 5.0}, "deny"),
        ({"to": ["a@example.com"], "amount": 6.0}, "ask"),
    ],
)
def test_rules_on_named_arguments(arguments, decision):
    rules = {"allow": ["mail(to=*@example.com, amount=5)"], "deny": ["mail(to=boss@*)"], "default": "ask"}
    config = AgentConfig("", policy=policy_config(rules))
    found = decide_call(config, "mail", arguments, Intent(), "/", {})
    assert (found.decision if found.source != "built-in" else "ask") == decision


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("shel(ls)", "Did you mean 'shell'"),
        ("Bash(ls *)", "Did you mean 'shell'"),
        ("shell(npm run:*)", r"shell\(npm run \*\)"),
        ("shell(a && b)", "a rule for each"),
        ("shell(echo 'x)", "not closed"),
        ('shell("git push *")', r"as shell\(git push \*\)"),
        ("shell(command=git push*)", "write the command bare"),
        ("shell()", "write shell"),
        ("shell(ls", "TOOL or TOOL"),
        ("write(docs/**)", r"edit\(docs/\*\*\)"),
        ("read(../x)", "project's root"),
        ("refund(ammount=5)", "Did you mean 'amount'"),
        ("refund(5)", "must name an argument"),
    ],
)
def test_a_rule_that_can_never_match_is_refused_with_the_fix(rule, advice):
    def refund(amount: float): ...

    with pytest.raises(UsageError, match=advice):
        Agent("local:tiny", tools=[refund], permissions={"deny": [rule]})


@pytest.mark.parametrize(
    "command",
    [
        *("git log ${x:-`git clean`}", "git log ${HOME#$(git clean)}", "for PATH in .; do git log; done"),
        *("env -S 'git clean -fd'", "watch 'git clean -fd'", "echo clean | xargs git", "echo x | bash -s x"),
        *("bash -o pipefail <<< 'git clean'", "bash -c -o pipefail 'git clean'", "bash <(echo git clean)"),
        *("source <(echo git clean)", "git <<E clean\nE"),
    ],
)
def test_a_command_in_an_unusual_place_is_never_allowed_unseen(command):
    assert on(command).decision != "allow"
    assert "PATH" in command or on(command, {"deny": ["shell(git clean *)"]}).decision != "allow"


def test_with_no_sandbox_a_redirection_after_cd_asks():
    rules = {"allow": ["shell(cd *)", "shell(echo *)", "edit(src/**)"]}
    assert [on(f"{cd}echo x > src/a", rules, sandbox="none").decision for cd in ("", "cd /tmp; ")] == ["allow", "ask"]


@pytest.mark.parametrize("pattern", ["{root}/tests/**", "*.{{py,js}}", "a/**,b/**", ".", "path=a", '"a"', "[z-a]"])
def test_a_path_pattern_that_would_protect_nothing_is_refused(tmp_path, pattern):
    pattern = pattern.format(root=tmp_path)
    for settings in ({"protect": [pattern]}, {"permissions": {"deny": [f"read({pattern})"]}}):
        with pytest.raises(UsageError, match="can never match"):
            Agent("local:tiny", repo=tmp_path, **settings)
