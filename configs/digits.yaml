# yaml-language-server: $schema=featcache.schema.json
# Labels and speakers in the file names, as in the Free Spoken Digit Dataset. No speaker is in two splits.
items:
  files: recordings/**/*.wav
  pattern: "{label}_{speaker}_{take}.wav"
fields:
  mel: {kind: logmel, sample_rate: 8000, n_fft: 256, hop_length: 80, n_mels: 40}
labels: [label]
split: {by: speaker, fractions: {train: 0.8, val: 0.1, test: 0.1}}
