"""`evaltrace status`: what has been proven about a feature, worked out from files."""

from evaltrace._status._report import PENDING, status
from evaltrace._status._terminal import status_report
