#!/usr/bin/env bash
# Notes in the image which crates and Debian packages went into it. Without that, an SBOM or a scanner finds nothing there.
# usage: inventory.sh FOLDER, on Debian, after rootfs.sh has filled FOLDER
set -euo pipefail
root=$1

install -D -m 644 "$(dirname "$0")/../Cargo.lock" "$root/usr/share/doc/handsoff/Cargo.lock"
install -D -m 644 /etc/os-release "$root/etc/os-release"

owners=$(ldd "$root/usr/local/bin/handsoff" | grep -o '/[^ ]*' | xargs dpkg-query --search | cut -d: -f1 | sort -u)
# Scanners know this folder from the distroless images.
mkdir -p "$root/var/lib/dpkg/status.d"
for package in ca-certificates $owners; do
  dpkg-query --status "$package" >"$root/var/lib/dpkg/status.d/$package"
done
