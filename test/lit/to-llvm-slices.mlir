// RUN: autoshard-opt %s --mesh x=2 --autoshard-pipeline --autoshard-to-calls | FileCheck %s

// A rank has 3 or 2 of the columns, so a slice of its rows has a dynamic stride. Bufferization would
// pass it on as if it were contiguous.
// CHECK: %[[VIEW:.+]] = tensor.extract_slice {{.*}} to tensor<2x3x?xf32>
// CHECK-NEXT: %[[COPY:.+]] = bufferization.alloc_tensor() copy(%[[VIEW]])
// CHECK: return %[[COPY]]
func.func @main(%x: tensor<2x7x5xf32> {autoshard.placement = "S(2)"})
    -> (tensor<2x3x5xf32> {autoshard.placement = "S(2)"}) {
  %y = tensor.extract_slice %x[0, 0, 0] [2, 3, 5] [1, 1, 1]
      : tensor<2x7x5xf32> to tensor<2x3x5xf32>
  return %y : tensor<2x3x5xf32>
}
