"""An MCP server that stands in front of others, and gates and scans what passes."""

from turnseal.integrations.mcp.proxy import Proxy

__all__ = ["Proxy"]
