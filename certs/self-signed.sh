#!/usr/bin/env bash
# Writes ca.crt, tls.crt and tls.key for `certificates.mode: files` into the current folder.
# usage: self-signed.sh SERVICE NAMESPACE
set -euo pipefail
host=${1:?the name of the Service}.${2:?its namespace}.svc
key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
umask 077

# Kept between runs, so that a renewed certificate needs no new caBundle.
[ -e ca.key ] || openssl req -x509 "${key[@]}" -days 3650 -subj /CN=handsoff-ca -keyout ca.key -out ca.crt
openssl req -x509 "${key[@]}" -days 365 -subj /CN=handsoff -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt \
  -addext "subjectAltName=DNS:$host" -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth
