#!/usr/bin/env bash
# Pushes the image to PREFIX/handsoff and the chart to PREFIX/charts/handsoff. Signs both, and the checksums in FOLDER.
# PREFIX is a registry and an owner, such as ghcr.io/example. Run assemble.sh and log in first.
# usage: publish.sh FOLDER IMAGES PREFIX
set -euo pipefail
dist=$1
images=$2
prefix=$3
version=$("$(dirname "$0")/version.sh")

(cd "$dist" && sha256sum --check --quiet SHA256SUMS)

# What is signed is the digest that a push returned, since a tag can move.
manifests=()
for arch in amd64 arm64; do
  pushed=$(crane push "$images/$arch.tar" "$prefix/handsoff:$version-$arch")
  manifests+=(--manifest "$pushed")
done
image=$(crane index append --docker-empty-base "${manifests[@]}" --tag "$prefix/handsoff:$version")

# Helm has no other way to tell the digest.
report=$(helm push "$dist/handsoff-$version.tgz" "oci://$prefix/charts" 2>&1) || {
  echo "$report" >&2
  exit 1
}
chart=$prefix/charts/handsoff@$(sed -n 's/^Digest: //p' <<<"$report")

# There is no key to keep: cosign gets a short-lived certificate in the workflow's name.
cosign sign --yes --recursive "$image"
cosign sign --yes "$chart"
# The chart has no dependencies, so its SBOMs are those of the image that it installs.
for subject in "$image" "$chart"; do
  for arch in amd64 arm64; do
    cosign attest --yes --type spdxjson --predicate "$dist/handsoff-v$version-image-$arch.spdx.json" "$subject"
  done
done
cosign sign-blob --yes --bundle "$dist/SHA256SUMS.sigstore.json" "$dist/SHA256SUMS"

printf 'Published %s\n' "$image" "$chart"
