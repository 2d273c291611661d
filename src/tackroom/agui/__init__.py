"""Serve an agent's conversations to a browser over the AG-UI protocol."""

from tackroom.core.util.extras import require

require("The AG-UI adapter", "ag-ui", "ag_ui", "sse_starlette", "starlette")

from tackroom.agui.app import AGUIApp  # noqa: E402

__all__ = ["AGUIApp"]
