"""What a reviewer does with a session's change: show, merge, apply, push or reject it."""
