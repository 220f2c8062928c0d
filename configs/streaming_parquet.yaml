# yaml-language-server: $schema=featcache.schema.json
# Parquet files whose rows hold text and lists, stored compactly. See examples/streaming_parquet.py.
items:
  table: [train.parquet, val.parquet, test.parquet]
  pattern: "{set}.parquet"
fields:
  indices: {kind: rows, columns: indices, dtype: int16}
  values: {kind: rows, columns: values, dtype: float16}
split: {column: set}
