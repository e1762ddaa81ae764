// RUN: autoshard-opt %s --mesh tp=2 --autoshard-partition \
// RUN:   | FileCheck %s --implicit-check-not=autoshard.all_ --implicit-check-not=reduce_scatter

// Splitting k leaves partial sums, so a replicated result needs one all-reduce.
// CHECK-LABEL: func.func @split_contraction_is_reduced
// CHECK:       %[[PART:.+]] = "aten.mm"{{.*}}(tensor<8x32xf32>, tensor<32x16xf32>)
// CHECK-NEXT:  %[[SUM:.+]] = "autoshard.all_reduce"(%[[PART]]){{.*}}axis = "tp"
// CHECK-NEXT:  return %[[SUM]] :
func.func @split_contraction_is_reduced(
    %x: tensor<8x64xf32> {autoshard.placement = "S(1)"},
    %w: tensor<64x16xf32> {autoshard.placement = "S(0)"})
    -> (tensor<8x16xf32> {autoshard.placement = "R"}) {
  %y = "aten.mm"(%x, %w) {autoshard.placement = "P(sum)"}
      : (tensor<8x64xf32>, tensor<64x16xf32>) -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}

// CHECK-LABEL: func.func @one_rank_adds_the_bias
// CHECK:       %[[ONCE:.+]] = "autoshard.partial"(%arg0)
// CHECK-NEXT:  "aten.addmm"(%[[ONCE]], %arg1, %arg2)
func.func @one_rank_adds_the_bias(
    %b: tensor<16xf32> {autoshard.placement = "R"},
    %x: tensor<8x64xf32> {autoshard.placement = "S(1)"},
    %w: tensor<64x16xf32> {autoshard.placement = "S(0)"})
    -> (tensor<8x16xf32> {autoshard.placement = "P(sum)"}) {
  %y = "aten.addmm"(%b, %x, %w) {autoshard.placement = "P(sum)"}
      : (tensor<16xf32>, tensor<8x64xf32>, tensor<64x16xf32>) -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}

// An edit cannot make a non-linear op take a partial sum, and two users share the reduction.
// CHECK-LABEL: func.func @partial_sums_are_reduced_once_for_two_users
// CHECK:       %[[SUM:.+]] = "autoshard.all_reduce"(%arg0)
// CHECK-NEXT:  "aten.relu"(%[[SUM]])
// CHECK-NEXT:  "aten.tanh"(%[[SUM]])
func.func @partial_sums_are_reduced_once_for_two_users(
    %x: tensor<6x10xf32> {autoshard.placement = "P(sum)"})
    -> (tensor<6x10xf32> {autoshard.placement = "R"}, tensor<6x10xf32> {autoshard.placement = "R"}) {
  %a = "aten.relu"(%x) {autoshard.placement = "R"} : (tensor<6x10xf32>) -> tensor<6x10xf32>
  %b = "aten.tanh"(%x) {autoshard.placement = "R"} : (tensor<6x10xf32>) -> tensor<6x10xf32>
  return %a, %b : tensor<6x10xf32>, tensor<6x10xf32>
}

// CHECK-LABEL: func.func @an_uneven_shard_survives_a_reshape
// CHECK:       %[[ROWS:.+]] = "autoshard.local_size"() {placement = "S(0:[5]x3)", size = 15
// CHECK-NEXT:  "aten.reshape"(%arg0, %[[ROWS]]){{.*}}(tensor<?x3x7xf32>, index) -> tensor<?x7xf32>
func.func @an_uneven_shard_survives_a_reshape(%x: tensor<5x3x7xf32> {autoshard.placement = "S(0)"})
    -> (tensor<15x7xf32> {autoshard.placement = "S(0:[5]x3)"}) {
  %y = "aten.view"(%x) {size = [15, 7], autoshard.placement = "S(0:[5]x3)"}
      : (tensor<5x3x7xf32>) -> tensor<15x7xf32>
  return %y : tensor<15x7xf32>
}

// CHECK-LABEL: func.func @a_constructor_is_born_sharded
// CHECK-NEXT:  "aten.zeros"() {{.*}}size = [6, 5]} : () -> tensor<6x5xf32>
// CHECK-NEXT:  return
func.func @a_constructor_is_born_sharded() -> (tensor<6x10xf32> {autoshard.placement = "S(1)"}) {
  %y = "aten.zeros"() {size = [6, 10], autoshard.placement = "S(1)"} : () -> tensor<6x10xf32>
  return %y : tensor<6x10xf32>
}

// CHECK-LABEL: func.func @another_dimension_is_one_all_to_all
// CHECK-NEXT:  "autoshard.all_to_all"(%arg0){{.*}}(tensor<3x10xf32>) -> tensor<6x5xf32>
func.func @another_dimension_is_one_all_to_all(%x: tensor<6x10xf32> {autoshard.placement = "S(0)"})
    -> (tensor<6x10xf32> {autoshard.placement = "S(1)"}) {
  %y = "autoshard.reshard"(%x) {autoshard.placement = "S(1)"}
      : (tensor<6x10xf32>) -> tensor<6x10xf32>
  return %y : tensor<6x10xf32>
}
