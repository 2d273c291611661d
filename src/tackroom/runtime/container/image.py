"""What an image must have."""


def python_fault(image: str, words: str) -> str | None:
    """The cause and the fix, if a container's last words lay the blame on its Python."""
    if "python3" in words and "not found" in words:
        return f"The image '{image}' has no python3 on its PATH.\nUse one with python3 and bash."
    if "Traceback" in words or "SyntaxError" in words:
        return (
            f"The python3 of the image '{image}' cannot run the supervisor. ({words.splitlines()[-1]})\n"
            "It must be 3.8 or later, with the whole of its standard library."
        )
    return None
