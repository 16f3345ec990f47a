"""Formats that list spans in a shape of their own."""
