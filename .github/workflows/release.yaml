# A tag vX.Y.Z publishes the image, the chart and the CLI.
# The repository variable REGISTRY names the OCI registry, which must accept this repository's token.
name: release
on:
  push: {tags: ["v*"]}
permissions:
  contents: read
env:
  REGISTRY: ${{ vars.REGISTRY }}
jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # the upgrade test installs a released chart
      - run: grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup default 1.95 && rustup component add rustfmt clippy
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 # for the test with a full disk
      - run: .ci/run

  cli:
    needs: check
    strategy:
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95 && cargo build --release --locked
      - run: |
          mkdir dist package
          cp target/release/handsoff LICENSE package
          ln -s handsoff package/kubectl-handsoff
          tar -czf "dist/handsoff-$GITHUB_REF_NAME-$(uname -s)-$(uname -m).tar.gz" -C package .
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.runner }}", path: dist}

  image:
    needs: check
    permissions: {contents: read, packages: write}
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - env: {TOKEN: "${{ github.token }}"}
        run: |
          image=$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$(uname -m)
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker build --tag "$image" .
          docker run --rm "$image" --version
          docker push "$image"

  publish:
    needs: [cli, image]
    permissions: {contents: write, packages: write}
    runs-on: ubuntu-24.04
    env: {GH_TOKEN: "${{ github.token }}"}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - run: |
          version=${GITHUB_REF_NAME#v}
          image=$REGISTRY/${GITHUB_REPOSITORY,,}
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image:$version" "$image:$version-x86_64" "$image:$version-aarch64"
          sed -i "s|repository: handsoff|repository: $image|" charts/handsoff/values.yaml
          helm package charts/handsoff --destination dist
          helm push "dist/handsoff-$version.tgz" "oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/* SHA256SUMS
