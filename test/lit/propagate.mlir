// RUN: autoshard-opt %s --mesh tp=8 --autoshard-propagate --allow-unregistered-dialect 2>%t.err \
// RUN:   | FileCheck %s --implicit-check-not=autoshard.reshard
// RUN: FileCheck %s --check-prefix=WARN --implicit-check-not=warning < %t.err

// CHECK-LABEL: func.func @twelve_heads_stay_whole_on_eight_ranks
// CHECK:       "aten.view"{{.*}}placement = "S(1:[12]x64)"
// CHECK-NEXT:  "aten.mm"{{.*}}placement = "P(sum)"
func.func @twelve_heads_stay_whole_on_eight_ranks(
    %x: tensor<4096x12x64xf32> {autoshard.placement = "S(1)"},
    %w: tensor<768x512xf32> {autoshard.placement = "S(0:[12]x64)"})
    -> (tensor<4096x512xf32> {autoshard.placement = "P(sum)"}) {
  %flat = "aten.view"(%x) {size = [4096, 768]} : (tensor<4096x12x64xf32>) -> tensor<4096x768xf32>
  %y = "aten.mm"(%flat, %w) : (tensor<4096x768xf32>, tensor<768x512xf32>) -> tensor<4096x512xf32>
  return %y : tensor<4096x512xf32>
}

// CHECK-LABEL: func.func @users_of_different_views_share_a_gather
// CHECK:       %[[WHOLE:.+]] = "autoshard.reshard"(%arg0) {autoshard.placement = "R"}
// CHECK:       "aten.view"(%[[WHOLE]])
// CHECK:       "aten.view"(%[[WHOLE]])
func.func @users_of_different_views_share_a_gather(
    %x: tensor<8x32x1024xf32> {autoshard.placement = "S(1)"},
    %q: tensor<1024x8192xf32> {autoshard.placement = "S(1)"},
    %k: tensor<1024x4096xf32> {autoshard.placement = "S(1)"})
    -> (tensor<256x8192xf32>, tensor<256x4096xf32>) {
  %a = "aten.view"(%x) {size = [256, 1024]} : (tensor<8x32x1024xf32>) -> tensor<256x1024xf32>
  %b = "aten.view"(%x) {size = [256, 1024]} : (tensor<8x32x1024xf32>) -> tensor<256x1024xf32>
  %y = "aten.mm"(%a, %q) : (tensor<256x1024xf32>, tensor<1024x8192xf32>) -> tensor<256x8192xf32>
  %z = "aten.mm"(%b, %k) : (tensor<256x1024xf32>, tensor<1024x4096xf32>) -> tensor<256x4096xf32>
  return %y, %z : tensor<256x8192xf32>, tensor<256x4096xf32>
}

// CHECK-LABEL: func.func @an_op_with_no_rule_is_replicated
// CHECK:       %[[WHOLE:.+]] = "autoshard.reshard"(%arg0) {autoshard.placement = "R"}
// CHECK-NEXT:  "other.mystery"(%[[WHOLE]]) {autoshard.placement = "R"}
// WARN:        propagate.mlir:[[@LINE+3]]:8: warning: no sharding rule covers 'other.mystery'
func.func @an_op_with_no_rule_is_replicated(%x: tensor<16x6xf32> {autoshard.placement = "S(0)"})
    -> tensor<16x6xf32> {
  %y = "other.mystery"(%x) : (tensor<16x6xf32>) -> tensor<16x6xf32>
  %z = "other.mystery"(%y) : (tensor<16x6xf32>) -> tensor<16x6xf32>
  return %z : tensor<16x6xf32>
}

// CHECK-LABEL: func.func @an_output_is_never_partial
// CHECK-SAME:  -> (tensor<f32> {autoshard.placement = "R"})
// CHECK:       "aten.sum"{{.*}}placement = "P(sum)"
// CHECK-NEXT:  "autoshard.reshard"
func.func @an_output_is_never_partial(%x: tensor<268435456xf32> {autoshard.placement = "S(0)"})
    -> tensor<f32> {
  %y = "aten.sum"(%x) : (tensor<268435456xf32>) -> tensor<f32>
  return %y : tensor<f32>
}
