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
  - Models:
      - quadratic.md
      - scikit-learn.md
      - landmarks.md
      - torch.md
      - hallucination.md
      - probabilistic.md
      - monitoring.md
      - snapshots.md
      - report.md
  - Vectors:
      - evaluate.md
      - codec.md
      - search.md
      - store.md
      - langchain.md
  - Files:
      - commands.md
      - impute.md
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
