name: celeba
source:
  kind: celeba
  path: celeba
lmdb: {sizes: [64], resample: bilinear, format: png}
