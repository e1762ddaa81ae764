// Two layers in tosa, whose products have a leading dimension for a batch of matrices.
func.func @main(%x: tensor<1x12x16xf32>, %up: tensor<1x16x32xf32>, %bias: tensor<1x1x32xf32>,
                %down: tensor<1x32x8xf32>) -> tensor<12x8xf32> {
  %zero = "tosa.const"() {values = dense<0.0> : tensor<1xf32>} : () -> tensor<1xf32>
  %wide = tosa.matmul %x, %up, %zero, %zero
      : (tensor<1x12x16xf32>, tensor<1x16x32xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x12x32xf32>
  %shifted = tosa.add %wide, %bias : (tensor<1x12x32xf32>, tensor<1x1x32xf32>) -> tensor<1x12x32xf32>
  %hidden = tosa.tanh %shifted : (tensor<1x12x32xf32>) -> tensor<1x12x32xf32>
  %y = tosa.matmul %hidden, %down, %zero, %zero
      : (tensor<1x12x32xf32>, tensor<1x32x8xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x12x8xf32>
  %shape = tosa.const_shape {values = dense<[12, 8]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %rows = tosa.reshape %y, %shape : (tensor<1x12x8xf32>, !tosa.shape<2>) -> tensor<12x8xf32>
  return %rows : tensor<12x8xf32>
}
