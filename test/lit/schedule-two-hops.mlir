// RUN: autoshard-opt %s --mesh dp=2,tp=2 --autoshard-partition --autoshard-schedule | FileCheck %s

// The first hop of a gather is waited for early enough that the second hides too, though another op
// reads what the first gathered.
// CHECK:      %[[FIRST:.+]] = "autoshard.all_gather"(%arg1) {autoshard.bucket = {{.*}}axis = "dp"
// CHECK:      "aten.exp"
// CHECK:      %[[KEPT:.+]] = "autoshard.wait"(%[[FIRST]])
// CHECK-NEXT: %[[SECOND:.+]] = "autoshard.all_gather"(%[[KEPT]]) {autoshard.bucket = {{.*}}axis = "tp"
// CHECK:      "aten.sin"
// CHECK-NEXT: "autoshard.wait"(%[[SECOND]])
func.func @main(
    %x: tensor<4096x8192xf32> {autoshard.placement = "R,R"},
    %w: tensor<8192x6xf32> {autoshard.role = "parameter", autoshard.placement = "S(0),S(1)"})
    -> (tensor<4096x6xf32> {autoshard.placement = "R,R"},
        tensor<8192x6xf32> {autoshard.placement = "R,S(1)"}) {
  %a = "aten.exp"(%x) {autoshard.placement = "R,R"}
      : (tensor<4096x8192xf32>) -> tensor<4096x8192xf32>
  %b = "aten.sin"(%a) {autoshard.placement = "R,R"}
      : (tensor<4096x8192xf32>) -> tensor<4096x8192xf32>
  %kept = "autoshard.reshard"(%w) {autoshard.placement = "R,S(1)"}
      : (tensor<8192x6xf32>) -> tensor<8192x6xf32>
  %whole = "autoshard.reshard"(%kept) {autoshard.placement = "R,R"}
      : (tensor<8192x6xf32>) -> tensor<8192x6xf32>
  %y = "aten.mm"(%b, %whole) {autoshard.placement = "R,R"}
      : (tensor<4096x8192xf32>, tensor<8192x6xf32>) -> tensor<4096x6xf32>
  %z = "aten.tanh"(%kept) {autoshard.placement = "R,S(1)"}
      : (tensor<8192x6xf32>) -> tensor<8192x6xf32>
  return %y, %z : tensor<4096x6xf32>, tensor<8192x6xf32>
}
