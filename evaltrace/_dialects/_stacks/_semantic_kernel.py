"""Semantic Kernel. It puts the plugin's name, which cannot hold a hyphen, and a hyphen before a function's."""

from evaltrace._dialects._dialect import Dialect

DIALECT = Dialect(
    scopes=("semantic_kernel.*", "Microsoft.SemanticKernel*"), declared_name=lambda name: name.partition("-")[2]
)
