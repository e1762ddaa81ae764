// RUN: autoshard-opt %s --mesh dp=2,tp=2 --autoshard-partition --autoshard-schedule 2>&1 \
// RUN:   | FileCheck %s --implicit-check-not=warning

// The second weight is ready for dp only after the first is needed, so the unit is gathered in
// parts. Memory is not the cause, and no warning blames it.
// CHECK: "autoshard.all_gather"(%{{.+}}) {axis = "dp"
// CHECK: %[[LATE:.+]] = "autoshard.all_gather"(%{{.+}}) {autoshard.bucket = {{.*}}axis = "dp"
// CHECK: "aten.exp"
// CHECK: "autoshard.wait"(%[[LATE]])
func.func @main(
    %v: tensor<4x6x8xf32> {autoshard.role = "parameter", autoshard.unit = "block",
                           autoshard.placement = "S(0),S(1)"},
    %w: tensor<4x6x8xf32> {autoshard.role = "parameter", autoshard.unit = "block",
                           autoshard.placement = "S(0),S(1)"})
    -> (tensor<4x6x8xf32> {autoshard.placement = "R,S(2)"}) {
  %v1 = "autoshard.reshard"(%v) {autoshard.placement = "S(0),S(2)"}
      : (tensor<4x6x8xf32>) -> tensor<4x6x8xf32>
  %v2 = "autoshard.reshard"(%v1) {autoshard.placement = "R,S(2)"}
      : (tensor<4x6x8xf32>) -> tensor<4x6x8xf32>
  %a = "aten.exp"(%v2) {autoshard.placement = "R,S(2)"} : (tensor<4x6x8xf32>) -> tensor<4x6x8xf32>
  %w1 = "autoshard.reshard"(%w) {autoshard.placement = "S(0),S(2)"}
      : (tensor<4x6x8xf32>) -> tensor<4x6x8xf32>
  %w2 = "autoshard.reshard"(%w1) {autoshard.placement = "R,S(2)"}
      : (tensor<4x6x8xf32>) -> tensor<4x6x8xf32>
  %b = "aten.add.Tensor"(%a, %w2) {autoshard.placement = "R,S(2)"}
      : (tensor<4x6x8xf32>, tensor<4x6x8xf32>) -> tensor<4x6x8xf32>
  return %b : tensor<4x6x8xf32>
}
