"""The `mcp` section of turnseal.yml."""

from turnseal.settings import Section


class McpSettings(Section):
    pass
