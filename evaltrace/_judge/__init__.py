"""Scoring runs with a panel of models, and measuring the panel against people."""
