# yaml-language-server: $schema=featcache.schema.json
# A CSV file per recording and a folder per class. See examples/csv_series.py.
items:
  files: sensors/*/*.csv
  pattern: "{label}/*"
fields:
  motion: {kind: series}
labels: [label]
split: {fractions: {train: 0.75, val: 0.25}}
