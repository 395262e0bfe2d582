name: prompts
source:
  kind: manifest
  path: prompts/train.jsonl
  images: prompts/images
lmdb: {sizes: [512], shape: bucket}
