#!/usr/bin/env bash
# Packs a binary that was built on this machine as FOLDER/handsoff-vVERSION-OS-ARCH.tar.gz.
# usage: archive.sh BINARY FOLDER
set -euo pipefail
binary=$1
dist=$2
here=$(dirname "$0")
version=$("$here/version.sh")

reported=$("$binary" --version)
if [ "$reported" != "handsoff $version" ]; then
  echo "$binary is $reported, but the release is $version." >&2
  exit 1
fi

# The names are those of krew's selectors.
os=$(uname -s | tr '[:upper:]' '[:lower:]')
arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')

if [ "$os" = linux ]; then
  # Ubuntu 22.04 has this glibc. The builder's is newer, so a new dependency could come to need more.
  promised=2.35
  needed=$(objdump -p "$binary" | sed -n 's/.* GLIBC_\([0-9.]*\)$/\1/p' | sort -V | tail -n 1)
  if ! printf '%s\n' "$needed" "$promised" | sort -V -C; then
    echo "$binary needs glibc $needed, but the archives must run on $promised." >&2
    exit 1
  fi
fi

content=$(mktemp -d)
trap 'rm -rf "$content"' EXIT
# There is no link named kubectl-handsoff: krew refuses an archive that holds a link, and makes that one itself.
install -m 755 "$binary" "$content/handsoff"
install -m 644 "$here/../../LICENSE" "$content/LICENSE"
mkdir -p "$dist"
# Without COPYFILE_DISABLE, macOS adds a file of attributes beside each file.
COPYFILE_DISABLE=1 tar -czf "$dist/handsoff-v$version-$os-$arch.tar.gz" -C "$content" handsoff LICENSE
