#!/usr/bin/env bash
# Installs rollcall in each way that the README offers, and runs its demo outside the checkout.
# build.rs has to find Envoy's descriptors in all of them. The git install is of the last commit.
set -euo pipefail
cd "$(dirname "$0")/.."
project=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

install_and_run() {
  echo "cargo install $*"
  rm -rf "$scratch/root"
  cargo install --quiet --locked --debug --target-dir "$project/target" --root "$scratch/root" "$@"
  "$scratch/root/bin/rollcall" demo >"$scratch/demo.txt"
  grep --quiet 'exit status 3' "$scratch/demo.txt"
}

cargo package --quiet --locked --no-verify --allow-dirty --target-dir "$scratch/packed"
tar --extract --touch --file "$scratch"/packed/package/rollcall-*.crate --directory "$scratch"
# Just what .dockerignore lets into the image's build. The patterns are meant to be expanded.
mkdir "$scratch/context"
# shellcheck disable=SC2046
cp --recursive --parents $(sed --quiet 's/^!//p' .dockerignore) "$scratch/context"
cd "$scratch"
install_and_run --path "$scratch/context"
install_and_run --git "file://$project" --rev "$(git -C "$project" rev-parse HEAD)"
install_and_run --path "$scratch"/rollcall-*/
