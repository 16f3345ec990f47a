"""Scoring runs with a panel of models, and measuring the panel against people."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace._judge._batch import Batch, judge_runs
    from evaltrace._judge._calibration import Calibration, calibration
    from evaltrace._judge._conversation_index import ConversationIndex, rereadable
    from evaltrace._judge._panel import URL_VARIABLE, Panel, has_endpoint
    from evaltrace._judge._results import (
        Judgment,
        as_attributes,
        failed_criteria,
        judgments_file,
        read_judgments,
        with_judgments,
    )
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_batch": "Batch judge_runs",
            "_calibration": "Calibration calibration",
            "_conversation_index": "ConversationIndex rereadable",
            "_panel": "Panel URL_VARIABLE has_endpoint",
            "_results": "Judgment as_attributes failed_criteria judgments_file read_judgments with_judgments",
        },
    )
