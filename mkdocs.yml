# `make site` copies the manual's files into build/manual, at the paths that they have here, so that one link works in both.
site_name: prep-ops
docs_dir: build/manual
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
markdown_extensions:
  - pymdownx.highlight:
      extend_pygments_lang: [{name: yml, lang: yaml}]
  - pymdownx.superfences
  - toc: {permalink: true}
nav:
  - Overview: README.md
  - Tutorial: docs/tutorial.md
  - docs/glossary.md
  - Recipes:
      - docs/recipes/classifier.md
      - docs/recipes/clip.md
      - docs/recipes/text-to-image.md
      - docs/recipes/pmd.md
  - Bring data in:
      - docs/sources.md
      - docs/downloads.md
      - docs/pictures.md
      - docs/switching.md
  - Choose the rows:
      - docs/curating.md
      - docs/signals.md
      - docs/choosing.md
      - docs/splits.md
      - docs/unions.md
  - See what you have:
      - docs/looking.md
      - docs/from-python.md
  - Use it and hand it on:
      - docs/training.md
      - docs/exports.md
      - docs/privacy.md
  - Keep it running:
      - docs/refreshes.md
      - docs/upkeep.md
      - docs/airflow.md
      - docs/deploying.md
      - docs/clouds.md
  - Reference:
      - docs/spec.md
      - docs/commands.md
      - docs/python.md
      - docs/performance.md
      - CHANGELOG.md
  - Work on prep-ops:
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/stored-format.md
