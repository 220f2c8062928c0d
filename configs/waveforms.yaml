# yaml-language-server: $schema=featcache.schema.json
# Waveforms for wav2vec2 and its kin, at two bytes a sample. See examples/waveforms.py.
items:
  files: sounds/**/*.wav
fields:
  input_values: {kind: waveform, dtype: int16}
