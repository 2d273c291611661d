"""Gemini's own format. Only guests speak it, so its replies are read and no request is ever made in it."""

from tackroom.core.messages import Part, Text
from tackroom.core.model import Stop, Usage
from tackroom.core.util.text import well_formed
from tackroom.models.wire.formats.base import ErrorInBody, Json, arguments_text, make_call, token_count

_STOPS: dict[str, Stop] = {"STOP": "end", "MAX_TOKENS": "length"}


class GeminiAssembler:
    """Builds a reply from Gemini's events. Each has the shape of a whole reply, and holds the next parts."""

    def __init__(self) -> None:
        self.started = False
        self.complete = False
        self.stop_detail = ""
        self._text: list[str] = []
        self._calls: list[Part] = []
        self._stop: Stop = "end"
        self._usage: Usage | None = None

    def event(self, event: Json) -> str:
        if event.get("error"):
            raise ErrorInBody(event)
        self.started = True
        usage = event.get("usageMetadata")
        if prompt := token_count(usage, "promptTokenCount"):
            # Thinking is billed as output, and counted apart from it.
            output = token_count(usage, "candidatesTokenCount") + token_count(usage, "thoughtsTokenCount")
            self._usage = Usage(prompt, output, token_count(usage, "cachedContentTokenCount"))
        if (event.get("promptFeedback") or {}).get("blockReason"):
            self._stop = "refusal"
            self.complete = True
        before = len(self._text)
        for candidate in (event.get("candidates") or ())[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                if call := part.get("functionCall"):
                    self._calls.append(make_call(call["name"], arguments_text(call.get("args")), cut=False))
                elif part.get("text") and not part.get("thought"):
                    self._text.append(part["text"])
            if reason := candidate.get("finishReason"):
                self._stop = _STOPS.get(reason, "refusal")
                self.complete = True
        return "".join(self._text[before:])

    def whole(self, body: Json) -> str:
        return self.event(body)

    def finish(self) -> tuple[list[Part], Stop, Usage | None]:
        text = well_formed("".join(self._text))
        parts: list[Part] = [Text(text)] if text.strip() else []
        return [*parts, *self._calls], self._stop, self._usage
