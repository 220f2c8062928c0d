"""Shards, manifests and statistics on disk."""
