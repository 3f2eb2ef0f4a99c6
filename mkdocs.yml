# `mkdocs build` writes the manual to site/, and `mkdocs serve` shows it. The site fetches nothing.
site_name: shinpan
strict: true
use_directory_urls: false # so that the site also opens from a folder
theme:
  name: mkdocs
  highlightjs: false # it would be fetched from a CDN
hooks: [scripts/site_hooks.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - Test a change:
      - cases.md
      - edits.md
      - spreadsheets.md
      - systems.md
      - agent-and-rag.md
      - conversations.md
      - rules.md
      - logs.md
      - ranking.md
      - judgments.md
  - Trust it:
      - trust.md
      - review.md
      - improving.md
      - validation.md
  - Automate:
      - ci.md
      - scale.md
      - aws.md
  - Reference:
      - reference/commands.md
      - reference/suite.md
      - reference/python.md
      - reference/files.md
      - reference/results.md
      - reference/gate.md
      - reference/methods.md
      - reference/checks.md
      - reference/systems.md
      - reference/providers.md
      - embedded.md
      - reference/limits.md
      - architecture.md
