"""Prometheus metrics, drift, and the alert rules and dashboard that are generated from a contract."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace.monitors._ages import NO_USER, UNKNOWN, age_label, counted_between, previous_label
    from evaltrace.monitors._drift import STABLE_RUNS, Comparison, compare
    from evaltrace.monitors._drift_report import drift_document, lines, status, summary
    from evaltrace.monitors._generate._files import Generated, generate, outdated, write
    from evaltrace.monitors._generate._scope import Scope
    from evaltrace.monitors._generate._servers import Addresses
    from evaltrace.monitors._labels import NO_STAGE, OTHER, Labels, histogram_of
    from evaltrace.monitors._monitor import Monitor
    from evaltrace.monitors._profile import run_count
    from evaltrace.monitors._queries import Match, Queries, Unmeasurable, duration, selector
    from evaltrace.monitors._rates import RATE_NAMED, RATES
    from evaltrace.monitors._recorded import read_profile, trace_files, variant_profile
    from evaltrace.monitors._reference import encode_reference, save_reference
    from evaltrace.monitors._sampling import LANES, sample_seconds
    from evaltrace.monitors._tally import profile_of
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_ages": "NO_USER UNKNOWN age_label counted_between previous_label",
            "_drift": "Comparison STABLE_RUNS compare",
            "_drift_report": "drift_document lines status summary",
            "_generate._files": "Generated generate outdated write",
            "_generate._scope": "Scope",
            "_generate._servers": "Addresses",
            "_labels": "Labels NO_STAGE OTHER histogram_of",
            "_monitor": "Monitor",
            "_profile": "run_count",
            "_queries": "Match Queries Unmeasurable duration selector",
            "_rates": "RATES RATE_NAMED",
            "_recorded": "read_profile trace_files variant_profile",
            "_reference": "encode_reference save_reference",
            "_sampling": "LANES sample_seconds",
            "_tally": "profile_of",
        },
    )
