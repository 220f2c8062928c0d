"""Finding files, decoding audio and reading tables."""
