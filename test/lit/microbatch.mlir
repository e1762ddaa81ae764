// RUN: autoshard-opt %s --mesh x=2 --microbatches 4 --autoshard-propagate -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: autoshard-opt %s --mesh x=2 --microbatches 3 --autoshard-propagate \
// RUN:   | FileCheck %s --check-prefix=UNEVEN
// RUN: autoshard-opt %s --mesh x=2 --microbatches 1 --autoshard-propagate \
// RUN:   | FileCheck %s --check-prefix=WHOLE --implicit-check-not=autoshard.loop
// RUN: autoshard-opt %t.mlir --autoshard-partition --autoshard-schedule --autoshard-lower \
// RUN:   | FileCheck %s --check-prefix=LOWERED
// RUN: autoshard-opt %t.mlir --emit=python | FileCheck %s --check-prefix=PYTHON
// RUN: not autoshard-opt %s --mesh x=2 --microbatches 17 2>&1 | FileCheck %s --check-prefix=MANY

// The labels are counted on the whole batch, before the loop. The inputs are split by rows, and
// yet a trip takes its rows with no reshard. Sums leave the loop in float32.
// CHECK:      autoshard.version = 2
// CHECK:      autoshard.microbatches = 4
// CHECK:      "aten.ne.Scalar"
// CHECK-NOT:  autoshard.loop
// CHECK-SAME: (tensor<16xi64>)
// CHECK-NOT:  "autoshard.reshard"{{.*}}x6xbf16>
// CHECK:      "autoshard.take"{{.*}}autoshard.loop = array<i64: 1, 4>{{.*}}dim = 1
// CHECK-SAME: (tensor<4x4x6xbf16>) -> tensor<4x6xbf16>
// CHECK:      "aten.nll_loss_forward"{{.*}}reduction = 0{{.*}}-> (tensor<4xbf16>, tensor<bf16>)
// CHECK:      "autoshard.accumulate"{{.*}}autoshard.carried{{.*}}-> tensor<f32>
// CHECK:      "autoshard.accumulate"{{.*}}(tensor<6x5xbf16>) -> tensor<6x5xf32>
// CHECK-NOT:  autoshard.loop
// CHECK:      "aten._to_copy"{{.*}}(tensor<6x5xf32>) -> tensor<6x5xbf16>

// Sixteen rows are a microbatch of six and two of five.
// UNEVEN: "autoshard.take"{{.*}}array<i64: 1, 1>{{.*}}(tensor<6x1x6xbf16>) -> tensor<6x6xbf16>
// UNEVEN: "autoshard.take"{{.*}}array<i64: 2, 2>{{.*}}(tensor<5x2x6xbf16>) -> tensor<5x6xbf16>
// UNEVEN: "aten.add.Tensor"{{.*}}(tensor<6x5xf32>, tensor<6x5xf32>)

// WHOLE: autoshard.version = 1

// LOWERED: autoshard.version = 2
// LOWERED: "aten.mm"{{.*}}autoshard.loop = array<i64: 1, 4>{{.*}}(tensor<2x6xbf16>, tensor<6x5xbf16>)
// LOWERED: "autoshard.accumulate"{{.*}}autoshard.carried

// PYTHON:      {{^}}    for trip in range(4):
// PYTHON:      {{^}}        arg1_view = {{.*}}.select(1, trip)
// PYTHON:      {{^}}        [[SUM:[a-z_0-9]+]] = [[SUM]].add_([[TERM:.+]]) if trip else [[TERM]].to(torch.float32, copy=True)

// MANY: error: cannot cut a batch of 16 rows into 17 microbatches
func.func @main(%w: tensor<6x5xbf16> {autoshard.role = "parameter", autoshard.placement = "R"},
                %x: tensor<16x6xbf16> {autoshard.placement = "S(0)"},
                %labels: tensor<16xi64> {autoshard.placement = "S(0)"})
    -> (tensor<bf16> {autoshard.role = "loss"},
        tensor<6x5xbf16> {autoshard.role = "gradient", autoshard.of = 0}) {
  %y = "aten.mm"(%x, %w) {autoshard.placement = "S(0)"}
      : (tensor<16x6xbf16>, tensor<6x5xbf16>) -> tensor<16x5xbf16>
  %loss, %total = "aten.nll_loss_forward"(%y, %labels) {ignore_index = -100, reduction = 1, weight}
      : (tensor<16x5xbf16>, tensor<16xi64>) -> (tensor<bf16>, tensor<bf16>)
  %one = "aten.ones_like"(%loss) {autoshard.backward} : (tensor<bf16>) -> tensor<bf16>
  %dy = "aten.nll_loss_backward"(%one, %y, %labels, %total)
      {autoshard.backward, autoshard.placement = "S(0)", ignore_index = -100, reduction = 1,
       total_weight = 3 : index, weight}
      : (tensor<bf16>, tensor<16x5xbf16>, tensor<16xi64>, tensor<bf16>) -> tensor<16x5xbf16>
  %xt = "aten.t"(%x) {autoshard.backward} : (tensor<16x6xbf16>) -> tensor<6x16xbf16>
  %dw = "aten.mm"(%xt, %dy) {autoshard.backward, autoshard.placement = "P(sum)"}
      : (tensor<6x16xbf16>, tensor<16x5xbf16>) -> tensor<6x5xbf16>
  return %loss, %dw : tensor<bf16>, tensor<6x5xbf16>
}
