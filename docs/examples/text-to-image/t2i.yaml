name: t2i
source: {kind: urls, path: list.parquet}
resized: {sizes: [512], shape: bucket}
signals:
  lang: {kind: language}
  looks: {kind: quality}
  people: {kind: detector, model: facebook/detr-resnet-50, labels: [person]}
  recap: {kind: caption, model: HuggingFaceTB/SmolVLM-256M-Instruct, prompt: Describe the picture.}
  latent: {kind: latent, model: stabilityai/sd-vae-ft-mse, size: 512}
  t5: {kind: text_embedding, model: google-t5/t5-small}
filters: {where: {english: "lang = 'en'", sharp: "looks.sharpness > 0.2"}}
dedupe: near
edits: [{blur: people}]
captions: {mix: {recap: 0.8, text: 0.2}}
