# yaml-language-server: $schema=featcache.schema.json
# A NeMo manifest: JSON Lines with audio_filepath, duration and text.
# Where its lines have an `offset`, add `start: offset, duration: duration` to the field.
items:
  table: manifest.jsonl
fields:
  mel: {kind: logmel, source: "{audio_filepath}", n_fft: 512, win_length: 400}
