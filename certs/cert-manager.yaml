# Values for a certificate from cert-manager. Without `issuerRef`, the chart makes an issuer of its own.
certificates:
  mode: certManager
  certManager:
    issuerRef: {kind: ClusterIssuer, name: internal-ca}
