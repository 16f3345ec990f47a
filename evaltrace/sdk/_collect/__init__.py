"""Gathers each run's spans as they end, and takes them through the pipeline on a thread of its own."""
