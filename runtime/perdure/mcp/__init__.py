"""An MCP server's tools, as tools of a run. Needs the extra `mcp`."""

from perdure.extras import needs_extra

with needs_extra("mcp", __name__):
    import mcp  # noqa: F401

from perdure.mcp.tools import connect

__all__ = ["connect"]
