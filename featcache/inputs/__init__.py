"""Listing items, decoding audio and reading tables."""
