site_name: quadpca
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables]
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            filters: ["!^_"]
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - In place of PCA:
      - quadratic.md
      - scikit-learn.md
      - hallucination.md
      - report.md
  - Simulations and activations:
      - landmarks.md
      - snapshots.md
      - torch.md
  - Searching embeddings:
      - evaluate.md
      - search.md
      - store.md
      - codec.md
      - langchain.md
  - Plants and gaps:
      - monitoring.md
      - impute.md
      - probabilistic.md
  - Files and scale:
      - commands.md
      - scale.md
  - Reference:
      - api.md
      - formats/models.md
      - formats/monitor.md
      - formats/codes.md
      - formats/codec.md
      - formats/index-folder.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/quadratic.md
      - benchmarks/landmarks.md
      - benchmarks/plain.md
      - benchmarks/probabilistic.md
      - benchmarks/monitoring.md
      - benchmarks/spectra.md
      - benchmarks/snapshots.md
      - benchmarks/codec.md
      - benchmarks/search.md
      - benchmarks/files.md
      - benchmarks/shapes.md
