# Two corpora of the same store as one, with no second copy of any picture. Build urls.yaml and folder.yaml first.
name: everything
source:
  kind: corpora
  from: [cats, photos]
