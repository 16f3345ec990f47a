"""What judges, reviewers and the status report share: the folder of proof, labels, and a run as they see it."""
