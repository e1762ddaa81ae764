// RUN: autoshard-opt %s --mesh x=4 --autoshard-partition -o %t
// RUN: FileCheck %s < %t --implicit-check-not=autoshard.all_ --implicit-check-not=autoshard.slice
// RUN: autoshard-opt %t --autoshard-partition | diff %t -
// RUN: autoshard-opt %t --autoshard-schedule -o /dev/null
// RUN: autoshard-opt %s --mesh x=4 --autoshard-partition --rank 3 \
// RUN:   | FileCheck %s --check-prefix=LAST --implicit-check-not='tensor<?'

// CHECK-LABEL: func.func @a_uniform_constant_is_born_sharded
// CHECK:       %[[ROWS:.+]] = "autoshard.local_size"() {placement = "S(0)", size = 30
// CHECK-NEXT:  tensor.splat %{{.+}}[%[[ROWS]]] {{.*}}: tensor<?x3xf32>
// LAST:        tensor.splat {{.*}}: tensor<6x3xf32>
func.func @a_uniform_constant_is_born_sharded()
    -> (tensor<30x3xf32> {autoshard.placement = "S(0)"}) {
  %y = arith.constant {autoshard.placement = "S(0)"} dense<2.0> : tensor<30x3xf32>
  return %y : tensor<30x3xf32>
}

// CHECK-LABEL: func.func @another_constant_is_sliced
// CHECK-NEXT:  arith.constant dense<[1, 2, 3, 4]>
// CHECK-NEXT:  "autoshard.slice"{{.*}}-> tensor<1xi32>
func.func @another_constant_is_sliced() -> (tensor<4xi32> {autoshard.placement = "S(0)"}) {
  %y = arith.constant {autoshard.placement = "S(0)"} dense<[1, 2, 3, 4]> : tensor<4xi32>
  return %y : tensor<4xi32>
}

// CHECK-LABEL: func.func @whole_heads_survive_a_reshape
// CHECK-NEXT:  %[[HEADS:.+]] = "autoshard.local_size"() {placement = "S(0)", size = 5
// CHECK-NEXT:  tensor.expand_shape %arg0 {{.*}} output_shape [%[[HEADS]], 6]
// LAST:        tensor<0xf32> into tensor<0x6xf32>
func.func @whole_heads_survive_a_reshape(%x: tensor<30xf32> {autoshard.placement = "S(0:[5]x6)"})
    -> (tensor<5x6xf32> {autoshard.placement = "S(0)"}) {
  %y = tensor.expand_shape %x [[0, 1]] output_shape [5, 6] {autoshard.placement = "S(0)"}
      : tensor<30xf32> into tensor<5x6xf32>
  return %y : tensor<5x6xf32>
}

// CHECK-LABEL: func.func @each_rank_slices_its_part_of_a_piece
// CHECK-NEXT:  tensor.extract_slice %arg0[4] [2] [1] {{.*}}: tensor<6xf32> to tensor<2xf32>
func.func @each_rank_slices_its_part_of_a_piece(
    %qkv: tensor<24xf32> {autoshard.placement = "S(0:3x[8])"})
    -> (tensor<8xf32> {autoshard.placement = "S(0)"}) {
  %v = tensor.extract_slice %qkv[16] [8] [1] {autoshard.placement = "S(0)"}
      : tensor<24xf32> to tensor<8xf32>
  return %v : tensor<8xf32>
}

// CHECK-LABEL: func.func @a_padded_dimension_stays_whole
// CHECK-NEXT:  %[[WHOLE:.+]] = "autoshard.all_gather"(%arg0)
// CHECK-NEXT:  tensor.pad %[[WHOLE]]
func.func @a_padded_dimension_stays_whole(%x: tensor<8xf32> {autoshard.placement = "S(0)"}, %v: f32)
    -> (tensor<12xf32> {autoshard.placement = "R"}) {
  %y = tensor.pad %x low[4] high[0] {
  ^bb0(%i: index):
    tensor.yield %v : f32
  } {autoshard.placement = "R"} : tensor<8xf32> to tensor<12xf32>
  return %y : tensor<12xf32>
}

// CHECK-LABEL: func.func @a_size_is_that_of_the_whole_tensor
// CHECK:       %[[SIZE:.+]] = arith.constant 30 : index
// CHECK-NEXT:  return %[[SIZE]]
func.func @a_size_is_that_of_the_whole_tensor(%x: tensor<30xf32> {autoshard.placement = "S(0)"})
    -> index {
  %c0 = arith.constant 0 : index
  %size = tensor.dim %x, %c0 : tensor<30xf32>
  return %size : index
}
