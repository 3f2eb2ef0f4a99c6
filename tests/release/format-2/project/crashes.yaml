data: crashes.jsonl
systems:
  old:
    python: app.py:old
    version: '1'
  new:
    python: app.py:new
    files:
    - app.py
baseline: old
language: en
criteria:
- name: days
  check:
    pattern: \d days
measures:
  steps: {}
