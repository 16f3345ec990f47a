"""Where redacted spans and log records go. Pass these to `evaltrace.configure`."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace.exporters._base import (
        GRPC_SERVICES,
        SIGNALS,
        Batch,
        Delivered,
        Destination,
        Outcome,
        Signal,
        by_signal,
    )
    from evaltrace.exporters._destinations import from_environment, listed, resolve
    from evaltrace.exporters._files import Files
    from evaltrace.exporters._json import JSON, encode_line
    from evaltrace.exporters._outbox import Outbox
    from evaltrace.exporters._protobuf import encode
    from evaltrace.exporters._settings import Otlp, variable
    from evaltrace.exporters._spool import Spool
    from evaltrace.exporters._stock import logs_module, to_log_record, to_readable_log, to_readable_span
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_base": "Batch Delivered Destination GRPC_SERVICES Outcome SIGNALS Signal by_signal",
            "_destinations": "from_environment listed resolve",
            "_files": "Files",
            "_json": "JSON encode_line",
            "_outbox": "Outbox",
            "_protobuf": "encode",
            "_settings": "Otlp variable",
            "_spool": "Spool",
            "_stock": "logs_module to_log_record to_readable_log to_readable_span",
        },
    )

__all__ = ["Files", "Otlp", "Spool"]
