import httpx2
import pytest

from tackroom.core.util.sse import EventSplitter, comment_bytes, event_bytes, retry_bytes

FORGED = "one\n\nevent: rest\ndata: two"


def stream(newline):
    first = event_bytes('{"a": "é"}', "entry", id=7, newline=newline)
    return retry_bytes(1000) + first + comment_bytes("working") + event_bytes("[DONE]", newline=newline)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 2, 1000])
def test_events_are_read_with_their_names_wherever_a_chunk_ends(newline, size):
    data = stream(newline)
    splitter = EventSplitter()
    events = [event for at in range(0, len(data), size) for event in splitter.feed(data[at : at + size])]
    assert events == [("entry", '{"a": "é"}'.encode()), ("", b"[DONE]")]


def test_another_reader_gets_what_was_written_and_no_text_passes_for_a_field():
    content = event_bytes(FORGED, "text\nid: 9", id=3)
    request = httpx2.Request("GET", "https://example.com")
    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=content, request=request)
    (event,) = httpx2.EventSource(response)
    assert (event.event, event.id, event.data) == ("text id: 9", "3", FORGED)
