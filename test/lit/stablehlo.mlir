// RUN: autoshard-opt %s --mesh x=4 --split-input-file --quiet --emit=stablehlo \
// RUN:   | FileCheck %s --implicit-check-not='"autoshard.' --implicit-check-not=stablehlo.all_

// The two products have equal types, and differ only in their properties.
// CHECK:      "stablehlo.dot_general"{{.*}}(tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
// CHECK:      "stablehlo.dot_general"{{.*}}(tensor<8x8xf32>, tensor<2x8xf32>) -> tensor<8x2xf32>
// CHECK:      autoshard.mesh = "x=4", autoshard.stablehlo_version = 1
func.func @main(%a: tensor<8x8xf32> {autoshard.placement = "S(0)"},
                %b: tensor<8x8xf32> {autoshard.placement = "R"})
    -> (tensor<8x8xf32> {autoshard.placement = "S(0)"},
        tensor<8x8xf32> {autoshard.placement = "S(1)"}) {
  %0 = "stablehlo.dot_general"(%a, %b) <{dot_dimension_numbers =
      #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>}>
      : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = "stablehlo.dot_general"(%b, %a) <{dot_dimension_numbers =
      #stablehlo.dot<lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [1]>}>
      : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0, %1 : tensor<8x8xf32>, tensor<8x8xf32>
}

// -----

// Ten rows are padded to three on each rank, and the padding is left out of the sum.
// CHECK:      "stablehlo.partition_id"
// CHECK:      %[[MASKED:[0-9]+]] = "stablehlo.select"{{.*}} -> tensor<3xf32>
// CHECK:      %[[PART:[0-9]+]] = "stablehlo.reduce"(%[[MASKED]],
// CHECK:      "stablehlo.all_reduce"(%[[PART]])
// CHECK:      replica_groups = dense<{{\[\[}}0, 1, 2, 3]]>
func.func @main(%x: tensor<10xf32> {autoshard.placement = "R"}) -> tensor<f32> {
  %zero = "stablehlo.constant"() <{value = dense<0.0> : tensor<f32>}> : () -> tensor<f32>
  %0 = "stablehlo.exponential"(%x) {autoshard.placement = "S(0)"}
      : (tensor<10xf32>) -> tensor<10xf32>
  %1 = "stablehlo.reduce"(%0, %zero) <{dimensions = array<i64: 0>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = "stablehlo.add"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "stablehlo.return"(%sum) : (tensor<f32>) -> ()
  }) {autoshard.placement = "P(sum)"} : (tensor<10xf32>, tensor<f32>) -> tensor<f32>
  return %1 : tensor<f32>
}

// -----

// A custom call is split on the factor that its rule passes through, though not on one that the
// rule keeps whole. An annotation is a pin.
// CHECK:     autoshard.partition_spec = {{\[\[}}"x"], []]
// CHECK:     "stablehlo.custom_call"{{.*}}(tensor<4x3xf32>) -> tensor<2x3xf32>
// CHECK-NOT: sdy.
func.func @main(%x: tensor<16x3xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {?}]>})
    -> (tensor<8x3xf32> {autoshard.placement = "S(0)"}) {
  %0 = "stablehlo.custom_call"(%x) <{call_target_name = "pool"}> {sdy.sharding_rule =
      #sdy.op_sharding_rule<([ij, k])->([i, k]) {i=8, j=2, k=3} need_replication={j}, custom>}
      : (tensor<16x3xf32>) -> tensor<8x3xf32>
  return %0 : tensor<8x3xf32>
}
