// RUN: autoshard-opt %s --mesh x=2 --autoshard-partition -o %t
// RUN: FileCheck %s < %t --implicit-check-not=autoshard.all_ --implicit-check-not=autoshard.partial
// RUN: autoshard-opt %t --autoshard-partition | diff %t -
// RUN: autoshard-opt %s --mesh x=2 --autoshard-partition --rank 0 | FileCheck %s --check-prefix=FIRST

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>

// CHECK-LABEL: func.func @one_rank_adds_the_initial_value
// CHECK:       %[[ONCE:.+]] = "autoshard.partial"(%arg2)
// CHECK-NEXT:  linalg.matmul {{.*}}tensor<6x4xf32>, tensor<4x10xf32>) outs(%[[ONCE]] :
func.func @one_rank_adds_the_initial_value(
    %x: tensor<6x8xf32> {autoshard.placement = "S(1)"},
    %w: tensor<8x10xf32> {autoshard.placement = "S(0)"},
    %bias: tensor<6x10xf32> {autoshard.placement = "R"})
    -> (tensor<6x10xf32> {autoshard.placement = "P(sum)"}) {
  %y = linalg.matmul {autoshard.placement = "P(sum)"} ins(%x, %w : tensor<6x8xf32>, tensor<8x10xf32>)
      outs(%bias : tensor<6x10xf32>) -> tensor<6x10xf32>
  return %y : tensor<6x10xf32>
}

// CHECK-LABEL: func.func @every_rank_starts_a_maximum_from_the_initial_value
// CHECK-NEXT:  linalg.reduce { arith.maximumf } ins(%arg0 : tensor<6x4xf32>) outs(%arg1 :
// CHECK-NEXT:  "autoshard.all_reduce"{{.*}}from = "P(max)"
func.func @every_rank_starts_a_maximum_from_the_initial_value(
    %x: tensor<6x8xf32> {autoshard.placement = "S(1)"},
    %start: tensor<6xf32> {autoshard.placement = "R"})
    -> (tensor<6xf32> {autoshard.placement = "R"}) {
  %y = linalg.reduce { arith.maximumf } ins(%x : tensor<6x8xf32>) outs(%start : tensor<6xf32>)
      dimensions = [1] {autoshard.placement = "P(max)"}
  return %y : tensor<6xf32>
}

// CHECK-LABEL: func.func @an_unknown_combiner_keeps_its_loop_whole
// CHECK-NEXT:  "autoshard.all_gather"(%arg0)
// CHECK-NEXT:  linalg.reduce { arith.mulf } ins(%{{.+}} : tensor<8xf32>)
func.func @an_unknown_combiner_keeps_its_loop_whole(
    %x: tensor<8xf32> {autoshard.placement = "S(0)"},
    %start: tensor<f32> {autoshard.placement = "R"})
    -> (tensor<f32> {autoshard.placement = "R"}) {
  %y = linalg.reduce { arith.mulf } ins(%x : tensor<8xf32>) outs(%start : tensor<f32>)
      dimensions = [0] {autoshard.placement = "R"}
  return %y : tensor<f32>
}

// CHECK-LABEL: func.func @a_position_gets_the_offset_of_its_shard
// CHECK-NEXT:  %[[OFFSET:.+]] = "autoshard.local_offset"() {placement = "S(0)", size = 7
// CHECK:       outs(%arg0 : tensor<?x3xindex>)
// CHECK:       %[[LOCAL:.+]] = linalg.index 0
// CHECK-NEXT:  %[[WHOLE:.+]] = arith.addi %[[LOCAL]], %[[OFFSET]]
// CHECK-NEXT:  linalg.yield %[[WHOLE]]
// Even rank 0 adds its offset, so that all ranks have the same ops and get the same schedule.
// FIRST:       arith.addi %{{.+}}, %c0
func.func @a_position_gets_the_offset_of_its_shard(
    %x: tensor<7x3xindex> {autoshard.placement = "S(0)"})
    -> (tensor<7x3xindex> {autoshard.placement = "S(0)"}) {
  %y = linalg.generic {indexing_maps = [#all], iterator_types = ["parallel", "parallel"]}
      outs(%x : tensor<7x3xindex>) attrs = {autoshard.placement = "S(0)"} {
  ^bb0(%out: index):
    %i = linalg.index 0 : index
    linalg.yield %i : index
  } -> tensor<7x3xindex>
  return %y : tensor<7x3xindex>
}

// CHECK-LABEL: func.func @a_captured_table_is_split_by_columns
// CHECK:       %[[COLUMN:.+]] = linalg.index 1
// CHECK-NEXT:  tensor.extract %arg0[%in, %[[COLUMN]]] : tensor<9x4xf32>
func.func @a_captured_table_is_split_by_columns(
    %table: tensor<9x8xf32> {autoshard.placement = "S(1)"},
    %ids: tensor<5xindex> {autoshard.placement = "R"},
    %init: tensor<5x8xf32> {autoshard.placement = "S(1)"})
    -> (tensor<5x8xf32> {autoshard.placement = "S(1)"}) {
  %y = linalg.generic {indexing_maps = [#row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<5xindex>) outs(%init : tensor<5x8xf32>)
      attrs = {autoshard.placement = "S(1)"} {
  ^bb0(%id: index, %out: f32):
    %column = linalg.index 1 : index
    %value = tensor.extract %table[%id, %column] : tensor<9x8xf32>
    linalg.yield %value : f32
  } -> tensor<5x8xf32>
  return %y : tensor<5x8xf32>
}

// CHECK-LABEL: func.func @windows_that_overlap_stay_whole
// CHECK:       "autoshard.all_gather"(%arg0)
// CHECK:       linalg.conv_1d {{.*}}tensor<10xf32>, tensor<3xf32>) outs(%arg2 : tensor<8xf32>)
func.func @windows_that_overlap_stay_whole(
    %x: tensor<10xf32> {autoshard.placement = "S(0)"},
    %w: tensor<3xf32> {autoshard.placement = "R"},
    %init: tensor<8xf32> {autoshard.placement = "R"})
    -> (tensor<8xf32> {autoshard.placement = "R"}) {
  %y = linalg.conv_1d {autoshard.placement = "R"} ins(%x, %w : tensor<10xf32>, tensor<3xf32>)
      outs(%init : tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK-LABEL: func.func @windows_that_tile_are_split
// CHECK-NEXT:  linalg.pooling_nwc_max {{.*}}tensor<1x6x5xf32>, tensor<3xf32>) outs(%arg2 : tensor<1x2x5xf32>)
func.func @windows_that_tile_are_split(
    %x: tensor<1x12x5xf32> {autoshard.placement = "S(1)"},
    %window: tensor<3xf32> {autoshard.placement = "R"},
    %init: tensor<1x4x5xf32> {autoshard.placement = "S(1)"})
    -> (tensor<1x4x5xf32> {autoshard.placement = "S(1)"}) {
  %y = linalg.pooling_nwc_max {strides = dense<3> : tensor<1xi64>, autoshard.placement = "S(1)"}
      ins(%x, %window : tensor<1x12x5xf32>, tensor<3xf32>) outs(%init : tensor<1x4x5xf32>)
      -> tensor<1x4x5xf32>
  return %y : tensor<1x4x5xf32>
}

// CHECK-LABEL: func.func @partial_sums_pass_through_a_linear_body
// CHECK-NEXT:  linalg.sub {{.*}}ins(%arg0, %arg1 :
// CHECK-NEXT:  return
func.func @partial_sums_pass_through_a_linear_body(
    %a: tensor<6xf32> {autoshard.placement = "P(sum)"},
    %b: tensor<6xf32> {autoshard.placement = "P(sum)"},
    %init: tensor<6xf32> {autoshard.placement = "R"})
    -> (tensor<6xf32> {autoshard.placement = "P(sum)"}) {
  %y = linalg.sub {autoshard.placement = "P(sum)"} ins(%a, %b : tensor<6xf32>, tensor<6xf32>)
      outs(%init : tensor<6xf32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}

// CHECK-LABEL: func.func @a_captured_scalar_is_not_added_to_a_partial_sum
// CHECK-NEXT:  %[[SUM:.+]] = "autoshard.all_reduce"(%arg0)
// CHECK-NEXT:  linalg.map ins(%[[SUM]] :
func.func @a_captured_scalar_is_not_added_to_a_partial_sum(
    %x: tensor<f32> {autoshard.placement = "P(sum)"}, %shift: f32,
    %init: tensor<f32> {autoshard.placement = "R"})
    -> (tensor<f32> {autoshard.placement = "R"}) {
  %y = linalg.map ins(%x : tensor<f32>) outs(%init : tensor<f32>) {autoshard.placement = "R"}
    (%in: f32, %out: f32) {
      %sum = arith.addf %in, %shift : f32
      linalg.yield %sum : f32
    }
  return %y : tensor<f32>
}
