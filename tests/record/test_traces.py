"""Traces, as an OTLP receiver on loopback gets them. It decodes with the official protobufs. The model is scripted."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tackroom import Price
from tackroom.record.trace.following import sender
from tackroom.testing import call, say, shell
from tests.support.command import eventually, script, start, tackroom, workspace_has
from tests.support.records import worked_on
from tests.support.repos import make_repository
from tests.support.servers import serving
from tests.support.sessions import scripted

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


@contextmanager
def collecting(respond=lambda *_: (200, {"content-type": "application/x-protobuf"}, b"")):
    with serving(respond) as server:
        os.environ[ENDPOINT] = server.url
        yield server


def resources(seen):
    return [each for request in seen for each in ExportTraceServiceRequest.FromString(request.body).resource_spans]


def spans_in(seen):
    spans = [span for each in resources(seen) for scope in each.scope_spans for span in scope.spans]
    return sorted(spans, key=lambda span: span.start_time_unix_nano)


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


def named(spans, start):
    return [span for span in spans if span.name.startswith(start)]


def assert_one_tree(spans):
    by_id = {span.span_id: span for span in spans}
    assert len(by_id) == len(spans) and len({span.trace_id for span in spans}) == 1
    assert [span.name.split()[0] for span in spans if not span.parent_span_id] == ["invoke_agent"]
    for span in spans:
        assert len(span.trace_id) == 16 and len(span.span_id) == 8
        assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano
        assert attributes(span)["gen_ai.operation.name"] == span.name.split()[0]
        if span.parent_span_id:
            assert by_id[span.parent_span_id].start_time_unix_nano <= span.start_time_unix_nano


def test_a_session_that_was_killed_and_resumed_is_one_trace_with_each_span_once(tmp_path, home):
    project = make_repository(tmp_path / "project", {"README": "Hello.\n"})
    model = script(project, shell("true"), shell("touch began; sleep 60"), say("Done."), price=Price(1, 1))
    with collecting() as server:
        with start(project, "run", "Work", *model) as process:
            workspace_has(home, "began")
            eventually(lambda: len(spans_in(server.seen)) == 3, "the spans that have ended")
            # The bookmark moves just after the collector's answer.
            last = str(max(event["seq"] for event in _journal(project) if event["kind"] == "replied"))
            eventually(lambda: [file.read_text() for file in home.glob("work/traces/????????")] == [last], "it move")
            process.send_signal(signal.SIGKILL)
        result = tackroom(project, "resume", "last", "--json", code=0).json
    assert_one_tree(spans := spans_in(server.seen))
    assert {request.path for request in server.seen} == {"/v1/traces"}
    assert {attributes(each.resource)["service.name"] for each in resources(server.seen)} == {"tackroom"}
    killed, resumed = named(spans, "invoke_agent")
    assert (attributes(killed)["error.type"], killed.status.code) == ("interrupted", killed.status.STATUS_CODE_ERROR)
    assert (attributes(resumed)["tackroom.status"], resumed.parent_span_id) == ("finished", killed.span_id)
    assert [attributes(span)["tackroom.outcome"] for span in named(spans, "execute_tool")] == ["succeeded", "undone"]
    tokens = [attributes(span)["gen_ai.usage.input_tokens"] for span in named(spans, "chat")]
    assert (len(tokens), sum(tokens)) == (3, result["usage"]["input_tokens"])


def _journal(project):
    return [json.loads(line) for line in tackroom(project, "events", "last", code=0).out.splitlines()]


def test_a_child_hangs_from_its_call_and_no_content_is_sent(tmp_path, home):
    with collecting() as server:
        worked_on(tmp_path / "project", home)
        sender().finish()
    assert_one_tree(spans := spans_in(server.seen))
    (child,), (delegation,) = named(spans, "invoke_agent helper"), named(spans, "execute_tool delegate")
    assert child.parent_span_id == delegation.span_id
    assert attributes(named(spans, "execute_tool shell")[0])["tackroom.approver"] == "ops"
    sent = b"".join(request.body for request in server.seen)
    assert [text for text in (b"secret plan", b"LIMIT", b"calc.py", b"All done", b"Take notes") if text in sent] == []


def look_up(name: str) -> str:
    """Look a name up."""
    return "found it"


def test_content_is_sent_on_request_and_each_message_only_once():
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
    with collecting() as server:
        scripted(call("look_up", name="x"), say("Done."), tools=[look_up])[0].run("The task")
        sender().finish()
    spans = spans_in(server.seen)
    first, second = (json.loads(attributes(span)["gen_ai.input.messages"]) for span in named(spans, "chat"))
    assert first == [{"role": "user", "parts": [{"type": "text", "content": "The task"}]}]
    assert [message["role"] for message in second] == ["tool"]
    assert attributes(named(spans, "execute_tool")[0])["gen_ai.tool.call.result"] == "found it"


def test_what_a_collector_refused_is_sent_when_the_session_goes_on(caplog):
    status, agent = [401], scripted(say("One."), say("Two."))[0]
    with collecting(lambda *_: (status[0], {}, b"")) as server:
        session = agent.run("Count").session
        sender().finish()
        status[0], refused = 200, len(server.seen)
        agent.resume(session, "Go on")
        sender().finish()
    assert_one_tree(spans := spans_in(server.seen[refused:]))
    assert len(spans) == 4 and caplog.text.count("Traces were not sent") == 1


def test_a_session_and_its_process_end_while_the_collector_never_answers(tmp_path):
    project, released = make_repository(tmp_path / "project", {"README": "Hello.\n"}), threading.Event()
    with collecting(lambda *_: released.wait() and None):
        # Longer than a test may take, so whatever waited for the collector would fail this one.
        patient = {"OTEL_EXPORTER_OTLP_TIMEOUT": "100000"}
        try:
            done = tackroom(project, "run", "Work", *script(project, say("Done.")), env=patient, code=0)
        finally:
            released.set()
    assert done.err.count("the collector does not answer") == 1


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("OTEL_SDK_DISABLED", "TRUE", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_TRACES_SAMPLER", "always_off", ""),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "http/protobuf"),
    ],
)
def test_the_standard_variables_turn_it_off(name, value, advice, caplog):
    os.environ[name] = value
    with collecting() as server:
        assert scripted(say("Done."))[0].run("Work").status == "finished"
        if sending := sender():
            sending.finish()
    assert spans_in(server.seen) == [] and advice in caplog.text


def test_nothing_of_it_is_imported_without_an_endpoint():
    code = (
        "import sys; from tackroom import Agent; from tackroom.testing import ScriptedModel, say;"
        "assert Agent(ScriptedModel([say('Done.')])).run('Work').status == 'finished';"
        "print([name for name in sys.modules if name.startswith(('opentelemetry', 'tackroom.record.trace'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
