name: tars
source:
  kind: webdataset
  path: tars/*.tar
