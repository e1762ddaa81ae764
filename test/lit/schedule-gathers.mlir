// RUN: autoshard-opt %s --mesh dp=2 --autoshard-partition --autoshard-schedule \
// RUN:   --allow-unregistered-dialect | FileCheck %s

// An all-gather moves bytes, so a unit is one launch whatever its dtypes. A cast moves along.
// CHECK-LABEL: func.func @a_unit_may_mix_dtypes
// CHECK-NEXT:  %[[HALF:.+]] = "aten._to_copy"(%arg1)
// CHECK-NEXT:  "autoshard.all_gather"(%arg0) {autoshard.bucket = 0 :
// CHECK-NEXT:  "autoshard.all_gather"(%[[HALF]]) {autoshard.bucket = 0 :
func.func @a_unit_may_mix_dtypes(
    %gain: tensor<6xf32> {autoshard.role = "parameter", autoshard.unit = "block",
                          autoshard.placement = "S(0)"},
    %w: tensor<4x8xf32> {autoshard.role = "parameter", autoshard.unit = "block",
                         autoshard.placement = "S(0)"})
    -> (tensor<6xf32> {autoshard.placement = "R"}, tensor<4x8xbf16> {autoshard.placement = "R"}) {
  %whole = "autoshard.reshard"(%gain) {autoshard.placement = "R"} : (tensor<6xf32>) -> tensor<6xf32>
  %y = "aten.exp"(%whole) {autoshard.placement = "R"} : (tensor<6xf32>) -> tensor<6xf32>
  %half = "aten._to_copy"(%w) {dtype = bf16, autoshard.placement = "S(0)"}
      : (tensor<4x8xf32>) -> tensor<4x8xbf16>
  return %y, %half : tensor<6xf32>, tensor<4x8xbf16>
}

// CHECK-LABEL: func.func @an_activation_starts_when_ready_and_ends_when_needed
// CHECK-NEXT:  %[[A:.+]] = "aten.exp"(%arg0)
// CHECK-NEXT:  %[[PENDING:.+]] = "autoshard.all_gather"(%[[A]]) {autoshard.bucket
// CHECK-NEXT:  %[[B:.+]] = "aten.tanh"(%arg1)
// CHECK-NEXT:  %[[WHOLE:.+]] = "autoshard.wait"(%[[PENDING]])
// CHECK-NEXT:  "aten.mm"(%[[WHOLE]], %[[B]])
func.func @an_activation_starts_when_ready_and_ends_when_needed(
    %x: tensor<4x6xf32> {autoshard.placement = "S(0)"},
    %y: tensor<6x8xf32> {autoshard.placement = "R"})
    -> (tensor<4x8xf32> {autoshard.placement = "R"}) {
  %a = "aten.exp"(%x) {autoshard.placement = "S(0)"} : (tensor<4x6xf32>) -> tensor<4x6xf32>
  %b = "aten.tanh"(%y) {autoshard.placement = "R"} : (tensor<6x8xf32>) -> tensor<6x8xf32>
  %whole = "autoshard.reshard"(%a) {autoshard.placement = "R"} : (tensor<4x6xf32>) -> tensor<4x6xf32>
  %z = "aten.mm"(%whole, %b) {autoshard.placement = "R"}
      : (tensor<4x6xf32>, tensor<6x8xf32>) -> tensor<4x8xf32>
  return %z : tensor<4x8xf32>
}

// CHECK-LABEL: func.func @with_nothing_to_hide_behind_it_blocks
// CHECK-NEXT:  %[[WHOLE:.+]] = "autoshard.all_gather"(%arg0) {axis
// CHECK-NEXT:  return %[[WHOLE]]
func.func @with_nothing_to_hide_behind_it_blocks(%x: tensor<4xf32> {autoshard.placement = "S(0)"})
    -> (tensor<4xf32> {autoshard.placement = "R"}) {
  return %x : tensor<4xf32>
}

// It looks like a cast of a parameter, but it may have side effects.
// CHECK-LABEL: func.func @an_op_with_no_rule_never_moves
// CHECK:       "aten.exp"
// CHECK:       "other.convert"
func.func @an_op_with_no_rule_never_moves(
    %w: tensor<4xf32> {autoshard.role = "parameter", autoshard.placement = "R"},
    %x: tensor<6xf32> {autoshard.placement = "R"})
    -> (tensor<6xf32> {autoshard.placement = "R"}, tensor<4xf16> {autoshard.placement = "R"}) {
  %y = "aten.exp"(%x) {autoshard.placement = "R"} : (tensor<6xf32>) -> tensor<6xf32>
  %half = "other.convert"(%w) {autoshard.placement = "R"} : (tensor<4xf32>) -> tensor<4xf16>
  %cut = "autoshard.reshard"(%half) {autoshard.placement = "S(0)"} : (tensor<4xf16>) -> tensor<4xf16>
  return %y, %cut : tensor<6xf32>, tensor<4xf16>
}
