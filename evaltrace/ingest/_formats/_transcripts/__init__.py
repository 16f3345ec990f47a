"""Formats that record a conversation, each read into a `Transcript`."""
