"""Calls and words that show only in a model's messages, and runs that are spread over several traces.

What is found becomes spans and attributes like any other, so that it is graded, redacted and saved by the same code.
"""
