"""Datasets, batch plans and the loader."""
