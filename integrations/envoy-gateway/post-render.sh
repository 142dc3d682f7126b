#!/bin/sh
# A Helm post-renderer that applies this directory's patch. Its argument is rollcall's image, as NAME:TAG.
set -eu
image=${1:?name the image of rollcall with --post-renderer-args}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R "$(dirname "$0")/." "$scratch/relay"
cat >"$scratch/rendered.yaml"
cat >"$scratch/kustomization.yaml" <<END
resources: [rendered.yaml]
components: [relay]
images: [{name: rollcall, newName: "$image"}]
END
kubectl kustomize "$scratch"
