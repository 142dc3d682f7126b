{{- /* A template, since Helm never upgrades what is in crds/. Deleting it would delete every object. */}}
{{- $crd := .Files.Get "files/xdsconfigs.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $crd }}
