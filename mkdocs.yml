site_name: CalBench
site_description: A benchmark of how agents coordinate without giving away private information
use_directory_urls: false  # So that site/index.html works from the disk, with no server.

theme:
  name: material
  font: false  # Web fonts would need the network.
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 4}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., agents, training, benchmarks]
          options:
            filters: ["!^_[^_]", "!^__(?!version__)"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: index.md
  - tutorial.md
  - Guides:
      - guides/benchmark.md
      - guides/training.md
      - guides/your-algorithm.md
      - guides/rllib.md
      - guides/language-models.md
      - guides/tools.md
      - guides/inspect.md
      - guides/fine-tuning.md
      - guides/policies.md
      - guides/comparing.md
      - guides/tournaments.md
  - Measurements:
      - results.md
      - speed.md
  - Reference:
      - The game:
          - reference/rules.md
          - reference/scenarios.md
          - reference/environment.md
          - reference/vector.md
          - reference/metrics.md
          - reference/leakage.md
      - Policies:
          - reference/baselines.md
          - reference/partners.md
          - reference/learned.md
          - reference/recipes.md
      - Language models:
          - reference/models.md
          - reference/prompts.md
          - reference/words.md
          - reference/labels.md
      - Analysis:
          - reference/report.md
          - reference/statistics.md
          - reference/behaviours.md
      - reference/formats.md
      - reference/architecture.md
      - reference/glossary.md
      - reference/api.md
