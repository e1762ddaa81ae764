#!/usr/bin/env bash
# Usage: installed.sh BUILD SANITIZERS
#
# Installs outside the checkout and moves the result. Then builds the example against that copy,
# with CMake and with pkg-config, and runs it under the sanitizers.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cmake --install "$1" --prefix "$work/first" >/dev/null
mv "$work/first" "$work/prefix"
cp -r examples/c-api "$work/example"
cd "$work"
export CFLAGS="-fsanitize=$2 -Wall -Wextra -Wpedantic -Werror"

cmake -S example -B cmake -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix" >/dev/null
cmake --build cmake
PKG_CONFIG_PATH=$(dirname "$(find "$work/prefix" -name autoshard.pc)")
export PKG_CONFIG_PATH
read -ra flags <<<"$CFLAGS $(pkg-config --cflags --libs autoshard)"
"${CC:-cc}" example/shard.c -o shard "${flags[@]}"

# Neither weight fits whole, so the plan is Megatron's.
for program in cmake/shard ./shard; do
  [[ $(ldd "$program") == *"$work/prefix"* ]]
  "$program" example/mlp.mlir mesh=x=4 memory-limit=768MiB >plan
  grep -x 'up is placed as S(1)' plan
  grep -x 'down is placed as S(0)' plan
  grep '"kind": "all_reduce"' plan
done

# A failure leaks nothing either, or the status would be the sanitizer's.
status=0
LSAN_OPTIONS=exitcode=23 ./shard example/mlp.mlir mesh=x=4 memory-limit=1MiB 2>log || status=$?
[[ $status == 1 ]]
grep 'error: no plan fits' log

prefix/bin/autoshard-opt example/mlp.mlir --mesh x=4 --memory-limit 768MiB --emit=json --quiet >tool
grep '"up": "S(1)"' tool
[[ $(prefix/bin/autoshard-solve --version) == *" $(pkg-config --modversion autoshard)" ]]
[[ -f $(pkg-config --variable=plugin autoshard) ]]
