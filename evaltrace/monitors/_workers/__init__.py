"""How the worker processes of one server share their counts and one metrics port."""
