# Installs the monitor alone. Nothing is put on the write path.
monitor:
  alone: true
  # To compare Helm releases, it must read Helm's records. That lets it read every Secret.
  # extraKinds: [{apiGroups: [""], resources: [secrets]}]
