#!/usr/bin/env bash
# Prints the krew manifest for the four archives in FOLDER.
# usage: krew.sh FOLDER REPOSITORY_URL
set -euo pipefail
dist=$1
repository=$2
version=$("$(dirname "$0")/version.sh")

cat <<YAML
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: handsoff
spec:
  version: v$version
  homepage: $repository
  shortDescription: Find hand edits and take them back to Git
  description: |
    Finds hand edits to objects that Argo CD or Flux manages, and reverts them
    or turns them into commits. It also opens and ends the unlocks of the
    handsoff admission webhook, and reads its audit records.
  caveats: |
    Comparing with Git needs git, and helm for charts.
    Unlocks and audit records need the handsoff chart in the cluster.
  platforms:
YAML
for os in linux darwin; do
  for arch in amd64 arm64; do
    archive=handsoff-v$version-$os-$arch.tar.gz
    sum=$(sha256sum <"$dist/$archive")
    cat <<YAML
    - selector:
        matchLabels: {os: $os, arch: $arch}
      uri: $repository/releases/download/v$version/$archive
      sha256: "${sum%% *}"
      bin: handsoff
YAML
  done
done
