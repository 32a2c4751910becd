site_name: streampr
site_description: Precision-recall curves and average precision for streams of predictions, in bounded memory
use_directory_urls: false # so that the built site also opens from disk
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: |
  /examples/
  /deploy/
hooks: [docs/hooks.py]
watch: [streampr, examples]
extra_css: [style.css]

theme:
  name: material
  font: false # system fonts: the site loads nothing from the network
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false # one entry may describe several arguments
            extensions: [docs/runtime.py]
            filters: ["!^_", "^__(add|call|getitem)__$"]
            line_length: 90
            inherited_members: true
            group_by_category: false
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Guides:
      - Home: index.md
      - get-started.md
      - Evaluate a model:
          - guides/train.md
          - guides/frameworks.md
          - guides/thresholds.md
          - guides/groups.md
          - guides/compare.md
          - guides/rank.md
          - guides/detect.md
          - guides/files.md
          - guides/clusters.md
          - guides/migrate.md
      - Monitor in production:
          - guides/monitor.md
          - guides/alerts.md
          - guides/diagnose.md
          - guides/serve.md
          - guides/ingest.md
          - guides/operate.md
          - guides/scale.md
  - Reference:
      - reference/install.md
      - reference/cli.md
      - Library:
          - reference/accumulators.md
          - reference/metrics.md
          - reference/accuracy.md
          - reference/statistics.md
          - reference/ranking.md
          - reference/detection.md
          - reference/torch.md
          - reference/frameworks.md
          - reference/files.md
          - reference/clusters.md
          - reference/state-format.md
      - Monitor and service:
          - reference/monitor.md
          - reference/monitor-queries.md
          - reference/alerts.md
          - reference/storage.md
          - reference/configuration.md
          - reference/http.md
          - reference/ingestion.md
          - reference/prometheus.md
          - reference/dashboard.md
          - reference/monitor-format.md
  - API:
      - reference/api/index.md
      - reference/api/binary.md
      - reference/api/classes.md
      - reference/api/comparison.md
      - reference/api/ranking.md
      - reference/api/detection.md
      - reference/api/plot.md
      - reference/api/torch.md
      - reference/api/torch-functional.md
      - reference/api/frameworks.md
      - reference/api/clusters.md
      - reference/api/monitor.md
      - reference/api/client.md
  - Benchmarks: benchmarks.md
  - Code map: code-map.md
