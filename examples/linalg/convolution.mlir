// A padded 3x3 convolution with a bias, ReLU, 2x2 max pooling and a strided depthwise convolution.

func.func @main(%x: tensor<5x10x14x3xf32>, %filters: tensor<3x3x3x7xf32>, %bias: tensor<7xf32>,
                %depthwise: tensor<3x3x7xf32>) -> tensor<5x2x3x7xf32> {
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {
  ^bb0(%n: index, %h: index, %w: index, %c: index):
    tensor.yield %zero : f32
  } : tensor<5x10x14x3xf32> to tensor<5x12x16x3xf32>
  %empty = tensor.empty() : tensor<5x10x14x7xf32>
  %biases = linalg.broadcast ins(%bias : tensor<7xf32>) outs(%empty : tensor<5x10x14x7xf32>)
      dimensions = [0, 1, 2]
  %features = linalg.conv_2d_nhwc_hwcf
      ins(%padded, %filters : tensor<5x12x16x3xf32>, tensor<3x3x3x7xf32>)
      outs(%biases : tensor<5x10x14x7xf32>) -> tensor<5x10x14x7xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<5x10x14x7xf32>)
      -> tensor<5x10x14x7xf32>
  %active = linalg.max ins(%features, %zeros : tensor<5x10x14x7xf32>, tensor<5x10x14x7xf32>)
      outs(%empty : tensor<5x10x14x7xf32>) -> tensor<5x10x14x7xf32>

  %window = tensor.empty() : tensor<2x2xf32>
  %lowest = arith.constant dense<0xFF800000> : tensor<5x5x7x7xf32>
  %pooled = linalg.pooling_nhwc_max {strides = dense<2> : tensor<2xi64>}
      ins(%active, %window : tensor<5x10x14x7xf32>, tensor<2x2xf32>)
      outs(%lowest : tensor<5x5x7x7xf32>) -> tensor<5x5x7x7xf32>
  %start = arith.constant dense<0.0> : tensor<5x2x3x7xf32>
  %y = linalg.depthwise_conv_2d_nhwc_hwc {strides = dense<2> : tensor<2xi64>}
      ins(%pooled, %depthwise : tensor<5x5x7x7xf32>, tensor<3x3x7xf32>)
      outs(%start : tensor<5x2x3x7xf32>) -> tensor<5x2x3x7xf32>
  return %y : tensor<5x2x3x7xf32>
}
