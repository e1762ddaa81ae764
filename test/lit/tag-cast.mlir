// RUN: autoshard-opt %s --mesh dp=4 --autoshard-tag --autoshard-propagate | FileCheck %s

// A float32 weight is cast while in shards and gathered in bfloat16, once for each pass. The tag
// is already in the IR.
// CHECK:      %[[FORWARD:.+]] = "aten._to_copy"(%arg0) {autoshard.placement = "S(0)"
// CHECK-NEXT: "autoshard.reshard"(%[[FORWARD]]) {autoshard.placement = "R"}{{.*}}xbf16>
// CHECK:      %[[BACKWARD:.+]] = "aten._to_copy"(%arg0) {autoshard.backward
// CHECK-NEXT: "autoshard.reshard"(%[[BACKWARD]]) {autoshard.placement = "R"}{{.*}}xbf16>
func.func @main(
    %w: tensor<4096x4096xf32> {autoshard.role = "parameter", autoshard.tag = "fully_shard"},
    %x: tensor<8192x4096xbf16>) -> tensor<8192x4096xbf16> {
  %low = "aten._to_copy"(%w) {dtype = bf16} : (tensor<4096x4096xf32>) -> tensor<4096x4096xbf16>
  %y = "aten.mm"(%x, %low) : (tensor<8192x4096xbf16>, tensor<4096x4096xbf16>) -> tensor<8192x4096xbf16>
  %z = "aten.mm"(%y, %low) {autoshard.backward}
      : (tensor<8192x4096xbf16>, tensor<4096x4096xbf16>) -> tensor<8192x4096xbf16>
  return %z : tensor<8192x4096xbf16>
}
