"""Proof of redaction: searching files and what an app sent, and writing clean copies."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace._verify._copy import Copier
    from evaltrace._verify._receipt import signed
    from evaltrace._verify._receiver import Receiver
    from evaltrace._verify._scan import scan
    from evaltrace._verify._terminal import last_errors, receipt_report, scan_report
    from evaltrace._verify._trial import Verification
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_copy": "Copier",
            "_receipt": "signed",
            "_receiver": "Receiver",
            "_scan": "scan",
            "_terminal": "last_errors receipt_report scan_report",
            "_trial": "Verification",
        },
    )
