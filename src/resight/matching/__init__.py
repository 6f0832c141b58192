"""From embeddings and keypoints to answers: scoring individuals, calibration, and the decision."""
