site_name: fewsight
site_description: Few-shot image classification
strict: true
use_directory_urls: false # so that the built site also works from a folder

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # the same anchors as on GitHub

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
      - first-comparison.md
      - glossary.md
  - Classifiers:
      - classifier.md
      - unknown.md
      - one-class.md
      - heaps.md
      - copies.md
      - accuracy.md
      - labelled-photos.md
      - images.md
      - backbones.md
      - explanations.md
      - classifier-python.md
      - onnx.md
      - page.md
      - server.md
  - Research:
      - data.md
      - benchmarks-data.md
      - recipes.md
      - pretrained-training.md
      - protocols.md
      - research-python.md
      - experiments.md
      - Bring your own:
          - own-method.md
          - own-backbone.md
          - own-loop.md
          - imported-weights.md
          - sweeps.md
      - Methods:
          - methods.md
          - mlcn.md
          - qpn.md
          - paper-recipes.md
  - Results:
      - results.md
      - results/claims.md
      - results/mlcn.md
      - results/qpn.md
      - results/methods.md
      - results/pretrained.md
      - results/pretrained-heads.md
      - results/classifier.md
      - results/heaps.md
      - results/deployment.md
      - performance.md
  - Reference:
      - commands.md
      - classifier-commands.md
      - research-commands.md
      - python.md
      - reference/classifier.md
      - reference/research.md
      - reference/extending.md
      - formats.md
      - classifier-file.md
      - run-folder.md
  - Development:
      - architecture.md
      - development.md
