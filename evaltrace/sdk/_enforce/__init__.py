"""Stopping a tool before it runs, by the same code that grades it afterwards."""
