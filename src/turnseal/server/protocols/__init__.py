"""The model APIs that the gateway speaks. Each is a codec, and decides nothing."""
