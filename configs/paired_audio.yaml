# yaml-language-server: $schema=featcache.schema.json
# Two recordings and a label per example, through your own function. See examples/paired_audio.py.
items:
  table: pairs.csv
  id: pair
fields:
  first: {kind: python, function: "my_features.py:bands", source: "sounds/{a}"}
  second: {kind: python, function: "my_features.py:bands", source: "sounds/{b}"}
labels: [same]
split: {fractions: {train: 0.8, val: 0.2}}
