#!/bin/sh
# Tracks a BERT in a scratch repository, switches its attention from sdpa to eager, and asks the gate what that cost.
# It needs rlxbench, torch and transformers. The options go to the gate:
#
#     examples/bert/run.sh --device torch-cuda --policy bf16 --size large
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R "$(dirname "$0")/encoder" "$(dirname "$0")/benchmarks" "$scratch"
cd "$scratch"
commit() { git add --all && git -c user.name=example -c user.email=example@localhost commit --quiet --message "$1"; }

git init --quiet
python3 -m rlxbench init
commit "Track BERT"
sed -i.old 's/"sdpa"/"eager"/' encoder/__init__.py && rm encoder/__init__.py.old
commit "Use eager attention"
python3 -m rlxbench gate HEAD~1 HEAD --all "$@"
