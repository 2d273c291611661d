import os

import pytest
from PIL import Image as Pillow

from tackroom import Agent
from tackroom.core.errors import UsageError
from tackroom.core.messages import ToolMessage, without_attachments
from tackroom.models.repairs import IMAGE_NOTE
from tackroom.sessions.attachments import MAX_TEXT_BYTES, attached, names_attached
from tackroom.testing import StrictServer, call, reply, say, shell
from tests.models.talk import APIS
from tests.support.command import tackroom
from tests.support.pictures import image, picture
from tests.support.repos import make_repository
from tests.support.sessions import scripted


def saved(folder, name, data):
    (folder / name).write_bytes(data)
    return folder / name


@pytest.mark.parametrize("data", ["a\né\n".encode(), "\ufeffa\r\né\r\n".encode(), "a\né".encode()])
def test_a_text_file_goes_into_the_message_however_it_was_saved(tmp_path, data):
    said = attached("Read it.", saved(tmp_path, "my notes.txt", data))
    assert said.text == 'Read it.\n\n<attached name="my notes.txt">\na\né\n</attached>' and not said.images
    assert (without_attachments(said.text), names_attached(said.text)) == ("Read it.", ["my notes.txt"])


def test_an_image_is_known_by_its_content_and_a_false_one_becomes_a_note(tmp_path):
    files = [
        saved(tmp_path, "SHOT.JPG", picture()),
        saved(tmp_path, "page.png", b"<html>"),
        saved(tmp_path, "x", picture()),
    ]
    notes = []
    said = attached("Look.", files, notes.append)
    assert said.images == (image(), image()) and "left out: it is not a PNG" in said.text and "<html>" not in said.text
    assert notes == [f"{files[1]} is left out: it is not a PNG, JPEG, GIF or WebP image."]


def test_a_program_hears_of_an_image_that_is_left_out(tmp_path, caplog):
    agent, _ = scripted(say("Hi"))
    page = saved(tmp_path, "page.png", b"<html>")
    agent.run("Look.", attach=[page])
    assert caplog.messages == [f"{page} is left out: it is not a PNG, JPEG, GIF or WebP image."]


def test_what_cannot_be_attached_is_an_error_before_anything_is_spent(tmp_path):
    agent, model = scripted(say("Hi"))
    for files, why in [
        ([tmp_path / "gone.png"], "No such file"),
        ([tmp_path], "Is a directory"),
        ([saved(tmp_path, "a.bin", b"\0\xff")], "neither UTF-8 text nor"),
        ([saved(tmp_path, "wide.txt", "é".encode("utf-16"))], "neither UTF-8 text nor"),
        ([saved(tmp_path, "big.log", b"x" * (MAX_TEXT_BYTES + 1))], "over 1 MiB"),
        ([picture()], "is a file's path"),
        ([tmp_path] * 21, "20 attachments at most"),
    ]:
        with pytest.raises(UsageError, match=why):
            agent.run("Look.", attach=files)
    assert not model.requests


def test_a_conversation_takes_attachments_and_images_in_its_history(tmp_path):
    def url(data):
        return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}

    agent, model = scripted(say("Red."), say("Blue."))
    earlier = [{"role": "user", "content": [{"type": "text", "text": "Hi"}, url(image("green").data), url("AAAA")]}]
    chat = agent.session(history=earlier)
    chat.run("This?", attach=[saved(tmp_path, "a.png", picture())])
    list(chat.stream("And this?", attach=[saved(tmp_path, "b.png", picture(colour="blue"))]))
    messages = model.requests[-1].messages
    assert [each for m in messages for each in getattr(m, "images", ())] == [image("green"), image(), image("blue")]
    assert "An image is left out" in messages[0].text


def test_a_python_tool_may_return_images():
    values = [Pillow.new("RGB", (4, 4)), ["Two:", picture(), {"n": 1}, picture()], b"plain", b"\xff\xfe", [1, 2]]

    def give(number: int):
        """Give a value."""
        return values[number]

    agent, model = scripted(reply(*(call("give", number=n) for n in range(len(values)))), say("Seen."), tools=[give])
    agent.run("Go")
    assert [(m.text, len(m.images)) for m in model.requests[-1].messages if isinstance(m, ToolMessage)] == [
        ("[Image 1]", 1),
        ('Two:\n[Image 1]\n{"n":1}\n[Image 2]', 2),
        ('"plain"', 0),
        ("[What the tool returned cannot be shown: it is not a PNG, JPEG, GIF or WebP image.]", 0),
        ("[1,2]", 0),
    ]


@pytest.mark.parametrize("api", APIS)
def test_read_shows_images_and_makes_notes_of_false_and_oversize_ones(api, tmp_path):
    project = make_repository(tmp_path / "project", {"shot.png": picture((3000, 100)), "page.png": "<html>"})
    reads = reply(*(call("read", path=name) for name in ("shot.png", "page.png", "huge.png")))
    with StrictServer([shell("truncate -s 33M /tmp/huge.png; ln -s /tmp/huge.png ."), reads, say("Seen.")]) as server:
        assert Agent(server.model(api), repo=project).run("Look").answer == "Seen."
    last = server.requests[-1]
    assert [each.size for each in last.images] == [(1568, 52)] and not server.rejections
    assert b"page.png cannot be shown, as it is not a PNG" in last.raw and b"huge.png is over 32 MiB" in last.raw
    server.assert_each_request_extends_the_last()


def test_run_and_resume_attach_and_a_server_without_sight_does_not_stop_them(tmp_path):
    project = make_repository(tmp_path / "project", {"a.txt": "one\n"})
    shot, notes = saved(tmp_path, "shot.png", picture()), saved(tmp_path, "notes.md", b"A remark")
    with StrictServer([say("One."), say("Two.")], vision=False) as server:
        os.environ.update(server.environ("chat"))
        assert "Images are left out" in tackroom(project, "run", "Look", "--attach", shot, code=0).out
        tackroom(project, "resume", "last", "Again", "--attach", shot, "--attach", notes, code=0)
    assert len(server.rejections) == 1
    assert server.requests[-1].raw.count(IMAGE_NOTE.encode()) == 2 and b"A remark" in server.requests[-1].raw
