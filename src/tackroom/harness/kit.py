"""What a harness of your own is built from."""

__all__ = [
    *("BUILT_IN", "BuiltIn", "CallContext", "Clear", "Harness", "Intent", "Prompt", "SandboxHandle", "Summarise"),
    *("Tool", "ToolResult", "ToolSpec", "Unable", "Use"),
]
