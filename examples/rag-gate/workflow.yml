# Copy this to .github/workflows/shinpan.yml.
name: Judge the change
on:
  pull_request:
  merge_group:
  # A run on main fills the cache that every pull request starts from.
  push:
    branches: [main]

permissions:
  contents: read
  statuses: write
  pull-requests: write

jobs:
  judge:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/shinpan@main # the repository that holds your copy of shinpan
        with:
          suite: evals/suite.yaml
          extras: local # only for the embedded judge
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
