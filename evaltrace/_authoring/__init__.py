"""Help with writing a contract: drafting one, finding its flaws, and testing its rules by mutation."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace._authoring._draft import Draft
    from evaltrace._authoring._lint import Flaw, lint
    from evaltrace._authoring._mutate import FATES, Mutation
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_draft": "Draft",
            "_lint": "Flaw lint",
            "_mutate": "FATES Mutation",
        },
    )
