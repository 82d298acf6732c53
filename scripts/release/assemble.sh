#!/usr/bin/env bash
# Adds the krew manifest, the chart, the SBOMs and the checksums to the archives in FOLDER. It publishes nothing.
# IMAGES holds amd64.tar and arm64.tar from `docker save`. PREFIX is as for publish.sh.
# usage: assemble.sh FOLDER IMAGES PREFIX REPOSITORY_URL
set -euo pipefail
dist=$1
images=$2
prefix=$3
repository=$4
here=$(dirname "$0")
version=$("$here/version.sh")

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$here/krew.sh" "$dist" "$repository" >"$scratch/handsoff.yaml"
mv "$scratch/handsoff.yaml" "$dist"

# In Git the chart names no registry. The published one must install without any values.
cp -r "$here/../../charts/handsoff" "$scratch/chart"
sed -i "s|^  repository: handsoff$|  repository: $prefix/handsoff|" "$scratch/chart/values.yaml"
helm package "$scratch/chart" --destination "$dist"
installed=$(helm template "$dist/handsoff-$version.tgz" | sed -n 's/^ *image: //p' | tr -d '"' | sort -u)
if [ "$installed" != "$prefix/handsoff:$version" ]; then
  echo "The chart installs '$installed', and not $prefix/handsoff:$version." >&2
  exit 1
fi

for arch in amd64 arm64; do
  sbom=$dist/handsoff-v$version-image-$arch.spdx.json
  # In an image, syft reads a Cargo.lock only when told to.
  SYFT_CHECK_FOR_APP_UPDATE=false syft scan "docker-archive:$images/$arch.tar" \
    --select-catalogers +rust-cargo-lock-cataloger \
    --source-name "$prefix/handsoff" --source-version "$version" --output "spdx-json=$sbom"
  for package in "pkg:cargo/handsoff@$version" pkg:deb/debian/libc6@; do
    if ! grep -qF "$package" "$sbom"; then
      echo "$sbom lacks $package. scripts/inventory.sh should have noted it in the image." >&2
      exit 1
    fi
  done
done

cd "$dist"
sha256sum handsoff* >SHA256SUMS
