module attributes {autoshard.given_sizes = ["arg0=8x6", "fixed"]} {
  func.func @main(%x: tensor<?x?xf32>, %w: tensor<6x4xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32> {
    %y = linalg.matmul ins(%x, %w : tensor<?x?xf32>, tensor<6x4xf32>) outs(%b : tensor<?x?xf32>)
        -> tensor<?x?xf32>
    return %y : tensor<?x?xf32>
  }
}
