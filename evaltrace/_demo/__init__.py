"""The ShopFlow demo."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace._demo._serve import Service, banner, serving
    from evaltrace._demo._shopflow import load
    from evaltrace._demo._story import story
    from evaltrace._demo._tour import Tour, isolate
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_serve": "Service banner serving",
            "_shopflow": "load",
            "_story": "story",
            "_tour": "Tour isolate",
        },
    )
