# yaml-language-server: $schema=featcache.schema.json
# One large table, which no DataLoader worker copies. See examples/huge_table.py.
items:
  table: table.csv
fields:
  x: {kind: rows}
labels: [label]
split: {fractions: {train: 0.9, val: 0.1}}
