"""The folder of proof: where it is, and where a path in the contract leads."""

import os
from pathlib import Path

from evaltrace.contract import Contract


def beside(contract: Contract, path: str) -> Path:
    """A path that the contract gives."""
    return Path(os.path.normpath(contract.folder / path))


def proof_folder(contract: Contract) -> Path:
    return beside(contract, contract.proof.folder)
