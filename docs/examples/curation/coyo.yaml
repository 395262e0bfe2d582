# COYO-700M's filters, on a list with COYO's columns. Its checks for English, nouns and profanity need models of text.
name: coyo
source: {kind: urls, path: "coyo/*.parquet"}
captions: {clean: true}
filters:
  where:
    caption: "length(text) BETWEEN 6 AND 1000 AND caption_words BETWEEN 3 AND 256"
    rare_caption: "caption_repeats <= 10"
    safe: "nsfw_score_opennsfw2 <= 0.5 AND nsfw_score_gantman <= 0.5"
    size: "least(width, height) >= 200 AND greatest(width, height) <= 3 * least(width, height) AND file_bytes >= 5000"
dedupe: near
