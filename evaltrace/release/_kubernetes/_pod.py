"""Which build a pod is, by its labels. An environment variable would still say "canary" after promotion."""

import re
import time

from evaltrace import _diagnostics
from evaltrace._errors import InputError
from evaltrace._files import read_text
from evaltrace.contract import Contract

LABEL = "evaltrace/variant"
_SELECTORS = ("app", "name", "app.kubernetes.io/name")  # Flagger adds "-primary" to one on the stable pods.
_ARGO = "rollouts-pod-template-hash"
_FRESH_SECONDS = 1


class PodVariant:
    """Follows a file of Kubernetes' downward API, which the kubelet rewrites when the pod is relabelled."""

    def __init__(self, contract: Contract, path: str) -> None:
        self._rollout, self._path = contract.rollout, path
        self._variant, self._read_at = self._read(), time.monotonic()

    def _read(self) -> str:
        labels = dict(re.findall(r'^([^=\s]+)="(.*)"\r?$', read_text(self._path, max_bytes=1 << 20), re.MULTILINE))
        if not labels:
            fix = "Point EVALTRACE_POD_LABELS at a downward API file of metadata.labels, as pod-template.yaml does."
            raise InputError("this is not a pod's labels.", fix, self._path)
        is_stable = _ARGO in labels or any(labels.get(key, "").endswith("-primary") for key in _SELECTORS)
        role = labels.get(LABEL) or ("baseline" if is_stable else "canary")
        return {"baseline": self._rollout.baseline, "canary": self._rollout.canary}.get(role, role)

    def __call__(self) -> str:
        if (now := time.monotonic()) - self._read_at >= _FRESH_SECONDS:
            self._read_at = now
            try:
                self._variant = self._read()
            except InputError as error:
                _diagnostics.warn("the pod's labels cannot be read, so its variant stays as it was", cause=str(error))
        return self._variant
