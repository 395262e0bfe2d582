name: faces
source:
  kind: lmdb
  path: faces.lmdb
