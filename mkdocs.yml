site_name: Trimtab
site_dir: build/site
strict: true
use_directory_urls: false  # The site opens from a folder too.
hooks: [docs/site_hooks.py]
exclude_docs: |
  site_hooks.py
  __pycache__/
  !/files/.github/

theme:
  name: material
  font: false  # It would be fetched from Google.
  features: [content.code.copy, navigation.sections]

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # As on GitHub.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - How to:
      - environments.md
      - agents.md
      - discrete.md
      - atari.md
      - goals.md
      - demonstrations.md
      - partial-observations.md
      - own-loop.md
      - metrics.md
      - tuning.md
      - watching.md
      - deployment.md
      - from-stable-baselines3.md
  - Reference:
      - api.md
      - settings.md
      - runs.md
      - studies.md
      - comparing.md
      - reports.md
      - clusters.md
      - compatibility.md
  - How it works:
      - off-policy.md
      - on-policy.md
      - kernels.md
      - architecture.md
  - Evidence:
      - results.md
      - papers.md
