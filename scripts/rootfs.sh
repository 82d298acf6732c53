#!/usr/bin/env bash
# Lays out all that the image holds: the binary, the libraries that it loads, and the CA certificates.
# usage: rootfs.sh BINARY FOLDER
set -euo pipefail
binary=$1
root=$2

install -D "$binary" "$root/usr/local/bin/handsoff"
install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
install -D -m 644 "$(dirname "$0")/../LICENSE" "$root/usr/share/doc/handsoff/LICENSE"
ldd "$binary" | grep -o '/[^ ]*' | while read -r library; do
  install -D "$library" "$root$library"
done
