"""HTTP and gRPC servers: OTLP in, rollout hooks and the review page."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace.server._rollout import serve_rollout
    from evaltrace.server._serve import serve
    from evaltrace.server._serve_options import Options, read_token
    from evaltrace.server._wire import PROTOBUF, Refusal, decode, decompress, success, too_large
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_rollout": "serve_rollout",
            "_serve": "serve",
            "_serve_options": "Options read_token",
            "_wire": "PROTOBUF Refusal decode decompress success too_large",
        },
    )
