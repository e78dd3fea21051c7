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
    container: # the tests take their engines from Debian, and start them
      image: debian:bookworm
      options: --privileged --init --volume /var/tmp
    steps:
      - run: apt-get update && apt-get install --yes git
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/run
