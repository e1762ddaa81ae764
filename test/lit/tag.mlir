// The innermost tag wins, a class matches by either name, and a sum of gradients takes the module
// that its operands share.
// RUN: autoshard-opt %s --mesh dp=2,tp=2 --autoshard-tag --tag fully_shard=path:block \
// RUN:   --tag replicate@tp=class:Act | FileCheck %s --check-prefix=NESTED
// RUN: autoshard-opt %s --mesh dp=2,tp=2 --autoshard-tag --tag replicate@tp=class:nn.Act \
// RUN:   --tag 'fully_shard=path:b*' | FileCheck %s --check-prefix=NESTED
// RUN: autoshard-opt %s --mesh dp=2,tp=2 --autoshard-tag --tag 'Replicate @ tp = Class: Act' \
// RUN:   --tag 'fully-shard=path: block ' | FileCheck %s --check-prefix=NESTED
// NESTED:      autoshard.name = "block.up.weight"{{.*}}tag = "fully_shard", autoshard.unit = "block"
// NESTED-NEXT: "aten.mm"{{.*}}tag = "fully_shard"
// NESTED-NEXT: "aten.tanh"{{.*}}tag = "replicate@tp"
// NESTED:      "aten.add.Tensor"{{.*}}tag = "fully_shard"

// RUN: autoshard-opt %s --mesh dp=2,tp=2 --autoshard-tag --tag recompute=class:Block \
// RUN:   | FileCheck %s --check-prefix=RECOMPUTE
// RECOMPUTE:      "aten.sum"
// RECOMPUTE-NEXT: %[[H:.+]] = "aten.mm"(%arg1, %arg0) {autoshard.backward
// RECOMPUTE-NEXT: %[[A:.+]] = "aten.tanh"(%[[H]]) {autoshard.backward
// RECOMPUTE-NEXT: "aten.tanh_backward"(%[[A]], %[[A]])

// A fully sharded weight is gathered for each pass, and never kept between them.
// RUN: autoshard-opt %s --mesh dp=4 --autoshard-tag --autoshard-propagate \
// RUN:   --tag fully_shard=class:Block | FileCheck %s --check-prefix=SHARDED
// SHARDED: autoshard.name = "block.up.weight", autoshard.placement = "S(
// SHARDED: "autoshard.reshard"(%arg0) {autoshard.placement = "R"}
// SHARDED: "aten.sum"
// SHARDED: "autoshard.reshard"(%arg0) {autoshard.placement = "R"}

// RUN: autoshard-opt %s --mesh dp=4 --autoshard-tag --autoshard-propagate --random-plan 1 \
// RUN:   --tag replicate=class:Block | FileCheck %s --check-prefix=REPLICATED
// REPLICATED: autoshard.name = "block.up.weight", autoshard.placement = "R"
// REPLICATED: "aten.mm"{{.*}}placement = "R"
// REPLICATED: "aten.tanh"{{.*}}placement = "R"

// RUN: not autoshard-opt %s --mesh dp=4 --tag manual=class:Block --place '*.weight=S(0)' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=MANUAL
// MANUAL: error: 'aten.{{.*}}' in 'block.{{.*}}' needs a collective under these pins

// RUN: not autoshard-opt %s --mesh dp=4 --tag fully_shard=class:Block --place '*.weight=R' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CONFLICT
// CONFLICT: error: the pin on 'block.up.weight' goes against its tag

// RUN: not autoshard-opt %s --mesh dp=4 --tag manual=class:Blok 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNMATCHED
// UNMATCHED:      error: the tag 'manual=class:Blok' matches no module
// UNMATCHED-NEXT: hint: the nearest are Block,

// RUN: not autoshard-opt %s --mesh dp=4 --tag manual@tp=class:Block 2>&1 \
// RUN:   | FileCheck %s --check-prefix=AXIS
// AXIS: error: bad tag 'manual@tp=class:Block': 'tp' does not name axes of the mesh dp=4
func.func @main(
    %w: tensor<16x16xf32> {autoshard.role = "parameter", autoshard.name = "block.up.weight"},
    %x: tensor<8x16xf32>) -> (tensor<f32>, tensor<8x16xf32>)
    attributes {autoshard.modules = [["block", "nn.Block"], ["block.act", "nn.Act"]]} {
  %h = "aten.mm"(%x, %w) {autoshard.module = "block.up"}
      : (tensor<8x16xf32>, tensor<16x16xf32>) -> tensor<8x16xf32>
  %a = "aten.tanh"(%h) {autoshard.module = "block.act"} : (tensor<8x16xf32>) -> tensor<8x16xf32>
  %y = "aten.neg"(%a) {autoshard.module = "block"} : (tensor<8x16xf32>) -> tensor<8x16xf32>
  %loss = "aten.sum"(%y) : (tensor<8x16xf32>) -> tensor<f32>
  %da = "aten.tanh_backward"(%a, %a) {autoshard.module = "block.act", autoshard.backward}
      : (tensor<8x16xf32>, tensor<8x16xf32>) -> tensor<8x16xf32>
  %dx = "aten.mm"(%da, %w) {autoshard.module = "block.up", autoshard.backward}
      : (tensor<8x16xf32>, tensor<16x16xf32>) -> tensor<8x16xf32>
  %sum = "aten.add.Tensor"(%da, %dx) {autoshard.backward}
      : (tensor<8x16xf32>, tensor<8x16xf32>) -> tensor<8x16xf32>
  return %loss, %sum : tensor<f32>, tensor<8x16xf32>
}
