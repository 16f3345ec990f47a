"""Traces and transcripts in, runs out."""

from evaltrace.ingest._assembly._annotate import annotate, annotate_run
from evaltrace.ingest._assembly._assemble import assemble
from evaltrace.ingest._files import STDIN, Skipped, read_records, read_runs, runs_and_traces
from evaltrace.ingest._formats._format import Copies
from evaltrace.ingest._formats._otlp import decode_json, decode_protobuf
from evaltrace.ingest._streams import read_pieces

__all__ = ["read_runs"]
