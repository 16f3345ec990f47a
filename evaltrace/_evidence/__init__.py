"""What judges, reviewers and the status report share: the folder of proof, labels, and a run as they see it."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace._evidence._artifacts import InspectedArtifact, inspect_artifacts
    from evaltrace._evidence._dialogue import MessageView, in_order, messages_of
    from evaltrace._evidence._folder import beside, proof_folder
    from evaltrace._evidence._identity import declared_models, names_a_person, person_key, same_model
    from evaltrace._evidence._junit import Tests, read_junit
    from evaltrace._evidence._labels import (
        RULE_PREFIX,
        Label,
        ReviewFinding,
        labels_folder,
        question_version,
        read_findings,
        rules_hash,
        to_csv,
    )
    from evaltrace._evidence._prompt_audit import PromptAudit, audit_prompts, current_bundle
    from evaltrace._evidence._run_view import GroundTruth, TurnView, View, sampled, view
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_artifacts": "InspectedArtifact inspect_artifacts",
            "_dialogue": "MessageView in_order messages_of",
            "_folder": "beside proof_folder",
            "_identity": "declared_models names_a_person person_key same_model",
            "_junit": "Tests read_junit",
            "_labels": "Label RULE_PREFIX ReviewFinding labels_folder question_version read_findings rules_hash to_csv",
            "_prompt_audit": "PromptAudit audit_prompts current_bundle",
            "_run_view": "GroundTruth TurnView View sampled view",
        },
    )
