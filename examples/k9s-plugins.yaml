# Merge this into the plugins.yaml that `k9s info` names.
plugins:
  handsoff-why:
    shortCut: Shift-W
    description: Who manages this
    scopes: [all]
    command: sh
    background: false
    args: [-c, 'handsoff "$@" 2>&1 | less', sh, why, $RESOURCE_NAME.$RESOURCE_GROUP/$NAME, -n, $NAMESPACE, --context, $CONTEXT]
  handsoff-drift:
    shortCut: Shift-H
    description: Hand edits
    scopes: [all]
    command: sh
    background: false
    args: [-c, 'handsoff "$@" 2>&1 | less', sh, drift, $RESOURCE_NAME.$RESOURCE_GROUP/$NAME, -n, $NAMESPACE, --context, $CONTEXT]
  handsoff-edit:
    shortCut: Shift-E
    description: Edit in Git
    scopes: [all]
    command: sh
    background: false
    args: [-c, 'handsoff "$@"; echo Press Enter.; head -n 1', sh, edit, $RESOURCE_NAME.$RESOURCE_GROUP/$NAME, -n, $NAMESPACE, --context, $CONTEXT, --pr]
