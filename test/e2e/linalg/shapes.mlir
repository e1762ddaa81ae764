// Every op of the tensor dialect that has a rule.

!x = tensor<5x6xf32>

func.func @main(%x: !x, %y: !x, %z: tensor<2x6xf32>, %cube: tensor<5x3x2xf32>, %scale: f32)
    -> (tensor<30xf32>, tensor<5x2x3xf32>, tensor<10x3xf32>, tensor<5x2xf32>, tensor<5x2xf32>,
        tensor<5x2xf32>, tensor<5x3xf32>, !x, tensor<5x3x2xf32>, tensor<5x12xf32>, tensor<7x6xf32>,
        tensor<5x9xf32>, tensor<7x6xf32>, !x, index, f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %flat = tensor.collapse_shape %cube [[0, 1, 2]] : tensor<5x3x2xf32> into tensor<30xf32>
  %deep = tensor.expand_shape %flat [[0, 1, 2]] output_shape [5, 2, 3] : tensor<30xf32> into tensor<5x2x3xf32>
  %sizes = arith.constant dense<[10, 3]> : tensor<2xi64>
  %tall = tensor.reshape %x(%sizes) : (!x, tensor<2xi64>) -> tensor<10x3xf32>

  %piece = tensor.extract_slice %x[0, 4] [5, 2] [1, 1] : !x to tensor<5x2xf32>
  %strided = tensor.extract_slice %y[0, 1] [5, 2] [1, 3] : !x to tensor<5x2xf32>
  %plane = tensor.extract_slice %cube[0, 1, 0] [5, 1, 2] [1, 1, 1] : tensor<5x3x2xf32> to tensor<5x2xf32>
  %moving = tensor.extract_slice %y[0, %c1] [5, 3] [1, 1] : !x to tensor<5x3xf32>
  %inserted = tensor.insert_slice %strided into %x[0, 2] [5, 2] [1, 1] : tensor<5x2xf32> into !x
  %replaced = tensor.insert_slice %piece into %cube[0, 2, 0] [5, 1, 2] [1, 1, 1] : tensor<5x2xf32> into tensor<5x3x2xf32>

  %beside = tensor.concat dim(1) %x, %y : (!x, !x) -> tensor<5x12xf32>
  %below = tensor.concat dim(0) %z, %y : (tensor<2x6xf32>, !x) -> tensor<7x6xf32>
  %padded = tensor.pad %x low[0, 1] high[0, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %scale : f32
  } : !x to tensor<5x9xf32>
  %ramp = tensor.pad %y low[2, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    %integer = arith.index_cast %j : index to i32
    %real = arith.sitofp %integer : i32 to f32
    tensor.yield %real : f32
  } : !x to tensor<7x6xf32>

  %scales = tensor.splat %scale : !x
  %same = tensor.cast %y : !x to !x
  %scaled = arith.mulf %scales, %same : !x
  %rows = tensor.dim %x, %c0 : !x
  %element = tensor.extract %scaled[%c1, %c1] : !x
  return %flat, %deep, %tall, %piece, %strided, %plane, %moving, %inserted, %replaced, %beside,
         %below, %padded, %ramp, %scaled, %rows, %element
      : tensor<30xf32>, tensor<5x2x3xf32>, tensor<10x3xf32>, tensor<5x2xf32>, tensor<5x2xf32>,
        tensor<5x2xf32>, tensor<5x3xf32>, !x, tensor<5x3x2xf32>, tensor<5x12xf32>, tensor<7x6xf32>,
        tensor<5x9xf32>, tensor<7x6xf32>, !x, index, f32
}
