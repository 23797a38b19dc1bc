"""Seats that are played through tools: in this process, or by clients of an MCP server. See docs/guides/tools.md."""
