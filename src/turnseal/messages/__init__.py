"""The one message model, and a codec for each wire format."""

from turnseal.messages.model import Edit, Message, Span, ToolCall

__all__ = ["Edit", "Message", "Span", "ToolCall"]
