"""Networks that turn images or vectors into embeddings."""
