# A tag vX.Y.Z publishes the CLI's archives with a krew manifest, and the signed image and chart with their SBOMs.
# They go to ghcr.io, unless the repository variable REGISTRY names another registry that accepts this repository's token.
name: release
on:
  push: {tags: ["v*"]}
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # the upgrade test installs a released chart
      - run: scripts/release/version.sh "$GITHUB_REF_NAME"
      - run: rustup default 1.95 && rustup component add rustfmt clippy
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 # for the test with a full disk
      - run: .ci/run

  archive:
    needs: check
    strategy:
      matrix:
        include:
          # A binary that is linked on the runner itself would need its newer glibc.
          - {runner: ubuntu-24.04, container: "rust:1.95-bookworm"}
          - {runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm"}
          - {runner: macos-15-intel, container: ""}
          - {runner: macos-15, container: ""}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'macOS'
        run: rustup default 1.95
      - run: cargo build --release --locked
      - run: scripts/release/archive.sh target/release/handsoff dist
      - uses: actions/upload-artifact@v4
        with: {name: "archive-${{ matrix.runner }}", path: dist, if-no-files-found: error}

  image:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    env: {ARCH: "${{ matrix.arch }}"}
    steps:
      - uses: actions/checkout@v4
      - run: |
          docker build --tag handsoff \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.version=${GITHUB_REF_NAME#v}" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          docker run --rm handsoff --version
          docker save --output "$ARCH.tar" handsoff
      - uses: actions/upload-artifact@v4
        with: {name: "image-${{ matrix.arch }}", path: "${{ matrix.arch }}.tar", if-no-files-found: error}

  # Only this job may write or sign, and it runs no dependency's build script.
  publish:
    needs: [archive, image]
    permissions: {contents: write, packages: write, id-token: write}
    runs-on: ubuntu-24.04
    env: {REGISTRY: "${{ vars.REGISTRY || 'ghcr.io' }}"}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {pattern: "archive-*", path: dist, merge-multiple: true}
      - uses: actions/download-artifact@v4
        with: {pattern: "image-*", path: images, merge-multiple: true}
      - name: Fetch the tools
        run: |
          python3 -m venv .tools/python
          .tools/python/bin/pip install --quiet py-rattler==0.30.0
          .tools/python/bin/python scripts/fetch_tools.py "$PWD/.tools/release" \
            cosign=3.0.4 crane=0.21.6 kubernetes-helm=4.2.0 syft=1.44.0
          echo "$PWD/.tools/release/bin" >>"$GITHUB_PATH"
          # A registry takes only lower-case names.
          echo "PREFIX=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"
      - run: scripts/release/assemble.sh dist images "$PREFIX" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - name: Publish
        env: {GH_TOKEN: "${{ github.token }}"}
        run: |
          # Helm and cosign read the same file of credentials.
          crane auth login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          scripts/release/publish.sh dist images "$PREFIX"
          gh release create "$GITHUB_REF_NAME" --verify-tag dist/* \
            --notes "The [changelog]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md) has the changes and the steps to upgrade."
