#!/usr/bin/env bash
# Usage: symbols.sh SHARED_LIBRARY OBJECT...
#
# The library exports what its header declares, and its own objects do not print, exit, touch the
# process's settings or have writable data.
set -euo pipefail
library=$1
shift

diff <(grep -oE '\bautoshard_[a-z_]+\(' include/autoshard/autoshard.h | tr -d '(' | sort -u) \
  <(nm -D --defined-only --format=just-symbols "$library" | sort -u)

refuse() {
  if [[ -n $2 ]]; then
    printf '%s:\n%s\n' "$1" "$2"
    exit 1
  fi
}

calls=$(nm -A --undefined-only "$@")
grep -q ' U free$' <<<"$calls"
forbidden='_?_?[eE]xit|std(in|out|err)|(__)?v?printf(_chk)?|puts|putchar|perror|mlir[A-Za-z]*Dump'
forbidden+='|(set|put|get)env|setlocale|signal|sigaction|chdir|umask|s?rand|strtok|mlirRegisterAllPasses'
refuse "calls that a library must not make" "$(grep -E " U ($forbidden)\$" <<<"$calls" || true)"

# Weak objects are those of MLIR's C++ headers.
objects=$(objdump --syms "$@")
grep -q ' O \.rodata' <<<"$objects"
refuse "writable data" "$(grep -E '^\S+ [lg] .* \.t?(data|bss)(\.rel(\.local)?)?\s+0*[1-9a-f]' \
  <<<"$objects" || true)"
