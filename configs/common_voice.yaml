# yaml-language-server: $schema=featcache.schema.json
# Common Voice. Put this file in a language's folder, beside train.tsv and clips/.
items:
  table: [train.tsv, dev.tsv, test.tsv]
  pattern: "{set}.tsv"
fields:
  mel: {kind: logmel, source: "clips/{path}", dtype: float16}
split: {column: set}
