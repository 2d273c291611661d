"""The reasoning that a streamed event shows. It is only for people to watch: what goes back to a model is sealed."""


def thought_in(event: object) -> str:
    match event:
        case {"delta": {"type": "thinking_delta", "thinking": str(text)}}:
            return text
        case {"type": "response.reasoning_summary_text.delta" | "response.reasoning_text.delta", "delta": str(text)}:
            return text
        case {"choices": [{"delta": {"reasoning_content": str(text)} | {"reasoning": str(text)}}, *_]}:
            return text
    return ""
