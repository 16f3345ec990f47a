"""Rollouts that Argo Rollouts or Flagger drive: their manifests, their questions, and their pods."""
