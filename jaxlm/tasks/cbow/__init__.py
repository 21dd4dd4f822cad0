"""Training CBOW and skip-gram word vectors."""
