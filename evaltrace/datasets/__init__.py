"""Cases, exposure, judges, review and golden runs."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace.datasets._audit import (
        Audit,
        Dataset,
        audit,
        detectors_in,
        expired,
        export_cases,
        expose_cases,
        observed_entries,
        open_dataset,
        open_ledger,
        sightings,
    )
    from evaltrace.datasets._case import STRATA, Case, Fault, Turn, is_sequence
    from evaltrace.datasets._ledger import Exposure, entry_for
    from evaltrace.datasets._manifest import (
        MANIFEST,
        TRACES,
        CaseResult,
        Figure,
        Manifest,
        Outcome,
        PairResult,
        Trial,
        cases_without_evidence,
        read_manifest,
        worst,
    )
    from evaltrace.datasets._read import dataset_hash, read_cases
    from evaltrace.datasets._regression import add_case, find_conversation, regression_case
    from evaltrace.datasets._scores import as_list, as_number, exact_match, f1, pass_all_k, pass_at_k, recall_at_k
    from evaltrace.datasets._words import operators, strings, words
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_audit": "Audit Dataset audit detectors_in expired export_cases expose_cases observed_entries "
            "open_dataset open_ledger sightings",
            "_case": "Case Fault STRATA Turn is_sequence",
            "_ledger": "Exposure entry_for",
            "_manifest": "CaseResult Figure MANIFEST Manifest Outcome PairResult TRACES Trial "
            "cases_without_evidence read_manifest worst",
            "_read": "dataset_hash read_cases",
            "_regression": "add_case find_conversation regression_case",
            "_scores": "as_list as_number exact_match f1 pass_all_k pass_at_k recall_at_k",
            "_words": "operators strings words",
        },
    )

__all__ = ["Case", "exact_match", "f1", "pass_at_k", "read_cases", "recall_at_k"]
