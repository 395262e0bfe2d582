name: cats
source:
  kind: urls
  path: lists/cats.tsv
splits: {train: 0.9, validation: 0.1}
