"""The reports of `evaltrace gate`."""
