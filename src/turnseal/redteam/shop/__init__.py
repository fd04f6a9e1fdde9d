"""The demo shop as it might be deployed: with memory, summaries, documents and secrets."""
