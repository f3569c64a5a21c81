name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call: # The release workflow publishes only after these jobs have passed.
  schedule:
  - cron: "17 4 * * 1" # A vulnerability can be published with no commit.

permissions:
  contents: read

jobs:
  test:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
    - uses: actions/checkout@v7
      with:
        fetch-depth: 0 # The tests run the last release beside the work tree.
        persist-credentials: false
    - uses: actions/setup-go@v7
      with:
        go-version: "1.27"
        cache-dependency-path: "**/go.sum"
    - uses: mamba-org/setup-micromamba@v2 # conda-forge has the oldest supported kube-apiserver.
    - run: .ci/run

  vulnerabilities:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
    - uses: actions/checkout@v7
      with:
        persist-credentials: false
    - uses: actions/setup-go@v7
      with:
        go-version: "1.27"
        check-latest: true
    - run: make vulnerabilities
