name: ci
on:
  push: {branches: [main]}
  pull_request:
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # the upgrade test installs a released chart
      - run: rustup default 1.95 && rustup component add rustfmt clippy
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 # for the test with a full disk
      - run: .ci/run
