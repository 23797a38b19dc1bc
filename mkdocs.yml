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
      - guides/playing.md
      - guides/training.md
      - guides/language-models.md
      - guides/inspect.md
      - guides/fine-tuning.md
      - guides/trl.md
      - guides/comparing.md
      - guides/tournaments.md
      - guides/policies.md
      - guides/scaling.md
      - guides/rllib.md
  - Measurements:
      - results.md
      - speed.md
  - Reference:
      - The game:
          - reference/rules.md
          - reference/environment.md
          - reference/turns.md
          - reference/vector.md
          - reference/metrics.md
          - reference/leakage.md
          - reference/words.md
          - reference/scenarios.md
      - Policies:
          - reference/baselines.md
          - reference/sieve.md
          - reference/learned.md
          - reference/emergent.md
          - reference/recipes.md
          - reference/selfplay.md
      - Language models:
          - reference/models.md
          - reference/prompts.md
          - reference/labels.md
          - reference/readers.md
          - reference/judges.md
      - Analysis:
          - reference/report.md
          - reference/replays.md
          - reference/statistics.md
          - reference/behaviours.md
          - reference/audit.md
      - reference/formats.md
      - reference/architecture.md
      - reference/glossary.md
      - reference/api.md
