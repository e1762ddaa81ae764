// DEFINE: %{opt} = autoshard-opt %s --mesh tp=2 --autoshard-propagate -o %t
// RUN: %{opt} --explain 'up.weight' 2>&1 | FileCheck %s --check-prefix=COST
// COST:      parameter up.weight
// COST-NEXT:   type       64x32xf32
// COST-NEXT:   placement  R
// COST-NEXT:   forced by  time
// COST-NEXT:   next best  S({{.}}) with a step of {{.*}} s, or +
// COST-NEXT:              2 of 2 alternatives planned
// COST-NEXT:              --place 'up.weight=S({{.}})'
// COST:      no collectives

// RUN: %{opt} --explain 'up.weight' --memory-limit 12KiB 2>&1 | FileCheck %s --check-prefix=MEMORY
// MEMORY: forced by  memory: with no limit it would be R

// RUN: %{opt} --explain 'down.*' --place 'down.weight=S(1)' --place out0=R 2>&1 \
// RUN:   | FileCheck %s --check-prefix=PIN
// PIN:      forced by  a pin
// PIN-NEXT: next best  R with a step of {{.*}} s, or -

// RUN: autoshard-opt %s --mesh tp=2 --tag fully_shard=path:up --explain up -o %t 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TAG
// TAG:      parameter up.weight
// TAG:        forced by  the tag fully_shard@tp on 'up'
// TAG:      op aten.linear in up
// TAG:      collectives, the longest first
// TAG-NEXT:   1 x all_gather over tp, 8.0 KiB
// TAG-NEXT:     of up.weight, 64x32xf32, from S({{.}}) to R
// TAG-NEXT:     for aten.linear in up
// TAG-NEXT:     at model.py:12

// RUN: %{opt} --explain aten.gelu --explain 'down/*' 2>&1 | FileCheck %s --check-prefix=OPS
// OPS:     note: 'aten.gelu' on tp=2
// OPS-NOT: parameter
// OPS:     op aten.gelu
// OPS:     note: 'down/*' on tp=2
// OPS:     op aten.linear in down

// RUN: not %{opt} --explain up.wieght 2>&1 | FileCheck %s --check-prefix=NEAR
// NEAR:      error: --explain 'up.wieght' matches no parameter, input, module or op
// NEAR-NEXT: hint: the nearest names are 'up.weight',

func.func @main(
    %w1: tensor<64x32xf32> {autoshard.role = "parameter", autoshard.name = "up.weight"},
    %w2: tensor<32x64xf32> {autoshard.role = "parameter", autoshard.name = "down.weight"},
    %x: tensor<4x32xf32> {autoshard.name = "x"}) -> tensor<4x32xf32> {
  %h = "aten.linear"(%x, %w1) {autoshard.module = "up"}
      : (tensor<4x32xf32>, tensor<64x32xf32>) -> tensor<4x64xf32> loc("linear"("model.py":12:0))
  %a = "aten.gelu"(%h) : (tensor<4x64xf32>) -> tensor<4x64xf32>
  %y = "aten.linear"(%a, %w2) {autoshard.module = "down"}
      : (tensor<4x64xf32>, tensor<32x64xf32>) -> tensor<4x32xf32>
  return %y : tensor<4x32xf32>
}
