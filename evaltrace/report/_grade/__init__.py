"""The reports of `evaltrace grade`."""
