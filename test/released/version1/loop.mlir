func.func @main(%x: tensor<64x8xf32>, %w: tensor<8x8xf32>) -> tensor<64x8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %start = math.tanh %x : tensor<64x8xf32>
  %end = scf.for %i = %c0 to %c3 step %c1 iter_args(%h = %start) -> tensor<64x8xf32> {
    %y = linalg.matmul ins(%h, %w : tensor<64x8xf32>, tensor<8x8xf32>)
        outs(%h : tensor<64x8xf32>) -> tensor<64x8xf32>
    scf.yield %y : tensor<64x8xf32>
  }
  %out = math.exp %end : tensor<64x8xf32>
  return %out : tensor<64x8xf32>
}
