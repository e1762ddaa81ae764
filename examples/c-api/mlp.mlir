// A two-layer perceptron, written for one device.

func.func @main(
    %x: tensor<512x8192xf32> {autoshard.name = "x", autoshard.placement = "R"},
    %up: tensor<8192x32768xf32> {autoshard.name = "up", autoshard.role = "parameter"},
    %down: tensor<32768x8192xf32> {autoshard.name = "down", autoshard.role = "parameter"})
    -> (tensor<512x8192xf32> {autoshard.placement = "R"}) {
  %zero = arith.constant 0.0 : f32
  %wide = tensor.empty() : tensor<512x32768xf32>
  %wide_zeros = linalg.fill ins(%zero : f32) outs(%wide : tensor<512x32768xf32>)
      -> tensor<512x32768xf32>
  %hidden = linalg.matmul ins(%x, %up : tensor<512x8192xf32>, tensor<8192x32768xf32>)
      outs(%wide_zeros : tensor<512x32768xf32>) -> tensor<512x32768xf32>
  %active = linalg.tanh ins(%hidden : tensor<512x32768xf32>) outs(%wide : tensor<512x32768xf32>)
      -> tensor<512x32768xf32>
  %narrow = tensor.empty() : tensor<512x8192xf32>
  %narrow_zeros = linalg.fill ins(%zero : f32) outs(%narrow : tensor<512x8192xf32>)
      -> tensor<512x8192xf32>
  %y = linalg.matmul ins(%active, %down : tensor<512x32768xf32>, tensor<32768x8192xf32>)
      outs(%narrow_zeros : tensor<512x8192xf32>) -> tensor<512x8192xf32>
  return %y : tensor<512x8192xf32>
}
