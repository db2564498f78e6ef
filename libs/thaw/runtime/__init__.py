"""Running a plan: the output folder, fingerprints, locks and pretrained models."""
