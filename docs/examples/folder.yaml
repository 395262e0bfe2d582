name: photos
source:
  kind: folder
  path: photos
