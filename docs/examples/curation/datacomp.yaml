# DataComp's basic filter, but for its check for English. It uses the list's own sizes, so it saves those downloads.
name: datacomp
source: {kind: urls, path: "datacomp/*.parquet"}
filters:
  where:
    caption: "caption_words > 2 AND length(text) > 5"
    size: "least(original_width, original_height) >= 200"
    shape: "greatest(original_width, original_height) <= 3 * least(original_width, original_height)"
