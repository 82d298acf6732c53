#!/usr/bin/env bash
# Prints the version to release. Fails unless the crate, the chart and the tag, if one is given, agree on it.
# usage: version.sh [TAG]
set -euo pipefail
cd "$(dirname "$0")/../.."

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
for key in version appVersion; do
  if ! grep -qxF "$key: $version" charts/handsoff/Chart.yaml; then
    echo "The chart's $key is not the crate's version, $version." >&2
    exit 1
  fi
done
if [ "${1-v$version}" != "v$version" ]; then
  echo "The tag is '$1', but the crate's version needs v$version." >&2
  exit 1
fi
echo "$version"
