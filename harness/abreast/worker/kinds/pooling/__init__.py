"""Embeddings, reranking and classification, as each adapter runs them."""
