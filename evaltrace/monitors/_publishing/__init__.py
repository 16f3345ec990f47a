"""How what a process has counted gets out of it."""
