"""Traces and transcripts in, runs out."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace.ingest._assembly._annotate import annotate, annotate_run
    from evaltrace.ingest._assembly._assemble import assemble
    from evaltrace.ingest._assembly._messages import spoken
    from evaltrace.ingest._assembly._plan import plan_for
    from evaltrace.ingest._assembly._steps import step_of
    from evaltrace.ingest._assembly._trees import Trace, lost_parent
    from evaltrace.ingest._backends import Backend
    from evaltrace.ingest._calls._chains import Chain, Piece, replayed
    from evaltrace.ingest._calls._links import is_expected, links_of
    from evaltrace.ingest._calls._reading import CallReader
    from evaltrace.ingest._files import STDIN, Skipped, read_records, read_runs, runs_and_traces
    from evaltrace.ingest._formats._format import Copies
    from evaltrace.ingest._formats._otlp import decode_json, decode_protobuf
    from evaltrace.ingest._streams import read_pieces
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_assembly._annotate": "annotate annotate_run",
            "_assembly._assemble": "assemble",
            "_assembly._messages": "spoken",
            "_assembly._plan": "plan_for",
            "_assembly._steps": "step_of",
            "_assembly._trees": "Trace lost_parent",
            "_backends": "Backend",
            "_calls._chains": "Chain Piece replayed",
            "_calls._links": "is_expected links_of",
            "_calls._reading": "CallReader",
            "_files": "STDIN Skipped read_records read_runs runs_and_traces",
            "_formats._format": "Copies",
            "_formats._otlp": "decode_json decode_protobuf",
            "_streams": "read_pieces",
        },
    )

__all__ = ["read_runs"]
