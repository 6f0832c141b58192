"""From embeddings to answers: scoring individuals, calibration, and the decision."""
