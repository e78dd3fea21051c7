name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Let mmdebstrap check Debian's packages
        run: sudo apt-get update && sudo apt-get install --yes debian-archive-keyring
      - name: Lint and test
        run: sudo .ci/run
