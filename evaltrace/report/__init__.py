"""Results for people and for CI: terminal, JSON, JUnit, Markdown and HTML."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace.report._cases import audit_report
    from evaltrace.report._check import check, check_report
    from evaltrace.report._clean import cleaned
    from evaltrace.report._console import Printable, table
    from evaltrace.report._drift import drift_report
    from evaltrace.report._editor_schema import editor_schema
    from evaltrace.report._explain import MAX_RUNS, explain_document, explanation, find_runs
    from evaltrace.report._floors import parse_floors, shortfalls
    from evaltrace.report._gate._html import gate_html
    from evaltrace.report._gate._markdown import gate_markdown
    from evaltrace.report._gate._terminal import gate_report
    from evaltrace.report._generate import generate_document, written_report
    from evaltrace.report._grade._reports import Reports
    from evaltrace.report._grade._terminal import grade_report
    from evaltrace.report._graph import graph_use
    from evaltrace.report._html import render
    from evaltrace.report._judge import batch_report, calibration_report
    from evaltrace.report._mutants import mutation_report
    from evaltrace.report._path import finding, findings_text, offending_index, open_rules, path_text, title
    from evaltrace.report._rollout import rollout_report
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_cases": "audit_report",
            "_check": "check check_report",
            "_clean": "cleaned",
            "_console": "Printable table",
            "_drift": "drift_report",
            "_editor_schema": "editor_schema",
            "_explain": "MAX_RUNS explain_document explanation find_runs",
            "_floors": "parse_floors shortfalls",
            "_gate._html": "gate_html",
            "_gate._markdown": "gate_markdown",
            "_gate._terminal": "gate_report",
            "_generate": "generate_document written_report",
            "_grade._reports": "Reports",
            "_grade._terminal": "grade_report",
            "_graph": "graph_use",
            "_html": "render",
            "_judge": "batch_report calibration_report",
            "_mutants": "mutation_report",
            "_path": "finding findings_text offending_index open_rules path_text title",
            "_rollout": "rollout_report",
        },
    )
