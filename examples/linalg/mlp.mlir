// relu(x @ up + bias) @ down + shift. The second bias is the initial value of its product.

#both = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>

func.func @main(%x: tensor<13x10xf32>, %up: tensor<10x30xf32>, %bias: tensor<30xf32>,
                %down: tensor<30x7xf32>, %shift: tensor<7xf32>) -> tensor<13x7xf32> {
  %zero = arith.constant 0.0 : f32
  %wide = tensor.empty() : tensor<13x30xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%wide : tensor<13x30xf32>) -> tensor<13x30xf32>
  %h = linalg.matmul ins(%x, %up : tensor<13x10xf32>, tensor<10x30xf32>)
      outs(%zeros : tensor<13x30xf32>) -> tensor<13x30xf32>
  %active = linalg.generic {indexing_maps = [#both, #column, #both],
                            iterator_types = ["parallel", "parallel"]}
      ins(%h, %bias : tensor<13x30xf32>, tensor<30xf32>) outs(%wide : tensor<13x30xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %sum = arith.addf %a, %b : f32
    %relu = arith.maximumf %sum, %zero : f32
    linalg.yield %relu : f32
  } -> tensor<13x30xf32>
  %narrow = tensor.empty() : tensor<13x7xf32>
  %shifts = linalg.broadcast ins(%shift : tensor<7xf32>) outs(%narrow : tensor<13x7xf32>)
      dimensions = [0]
  %y = linalg.matmul ins(%active, %down : tensor<13x30xf32>, tensor<30x7xf32>)
      outs(%shifts : tensor<13x7xf32>) -> tensor<13x7xf32>
  return %y : tensor<13x7xf32>
}
