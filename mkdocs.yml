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
# Give `nav` a few sections, each of which becomes a menu. Every page in docs/ must then be in it.
