# yaml-language-server: $schema=featcache.schema.json
# LJSpeech, or any pipe list without a header. Put this file beside metadata.csv.
# For a list of two columns, drop `normalised`; for other folders or formats, change `source`.
items:
  table: metadata.csv
  names: [id, text, normalised]
fields:
  mel: {kind: logmel, source: "wavs/{id}.wav", sample_rate: 22050, n_fft: 1024, hop_length: 256, fmax: 8000}
  wave: {kind: waveform, source: "wavs/{id}.wav", sample_rate: 22050, dtype: int16}
