// Indexing maps and bodies that are not those of a product or a pointwise op.

#all = affine_map<(i, j) -> (i, j)>
!x = tensor<5x6xf32>

func.func @main(%x: !x, %square: tensor<5x5xf32>, %table: tensor<9x6xf32>, %ids: tensor<5xi64>,
                %image: tensor<1x2x6x10xf32>, %patches: tensor<3x2x2x2xf32>, %start: tensor<10xf32>)
    -> (tensor<5xf32>, !x, !x, !x, tensor<10xf32>, tensor<1x3x3x5xf32>, !x, tensor<5x6xindex>, !x) {
  %line = tensor.empty() : tensor<5xf32>
  %diagonal = linalg.generic {indexing_maps = [affine_map<(i) -> (i, i)>, affine_map<(i) -> (i)>],
                              iterator_types = ["parallel"]}
      ins(%square : tensor<5x5xf32>) outs(%line : tensor<5xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<5xf32>

  %empty = tensor.empty() : !x
  %reversed = linalg.generic {indexing_maps = [affine_map<(i, j) -> (4 - i, j)>, #all],
                              iterator_types = ["parallel", "parallel"]}
      ins(%x : !x) outs(%empty : !x) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> !x

  // The column is both an index into the table and a number.
  %looked_up = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, #all],
                               iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<5xi64>) outs(%empty : !x) {
  ^bb0(%id: i64, %out: f32):
    %row = arith.index_cast %id : i64 to index
    %column = linalg.index 1 : index
    %value = tensor.extract %table[%row, %column] : tensor<9x6xf32>
    %integer = arith.index_cast %column : index to i32
    %real = arith.sitofp %integer : i32 to f32
    %sum = arith.addf %value, %real : f32
    linalg.yield %sum : f32
  } -> !x

  // One tensor is an operand, and is read at two other places.
  %c5 = arith.constant 5 : index
  %mirrored = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x : !x) outs(%empty : !x) {
  ^bb0(%in: f32, %out: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %opposite = arith.subi %c5, %j : index
    %a = tensor.extract %x[%i, %j] : !x
    %b = tensor.extract %x[%i, %opposite] : !x
    %product = arith.mulf %a, %b : f32
    %sum = arith.addf %product, %in : f32
    linalg.yield %sum : f32
  } -> !x

  %antidiagonals = linalg.generic {indexing_maps = [#all, affine_map<(i, j) -> (i + j)>],
                                   iterator_types = ["reduction", "reduction"]}
      ins(%x : !x) outs(%start : tensor<10xf32>) {
  ^bb0(%in: f32, %so_far: f32):
    %next = arith.addf %so_far, %in : f32
    linalg.yield %next : f32
  } -> tensor<10xf32>

  %ones = arith.constant dense<1.0> : tensor<1x3x3x5xf32>
  %embedded = linalg.conv_2d_nchw_fchw {strides = dense<2> : tensor<2xi64>}
      ins(%image, %patches : tensor<1x2x6x10xf32>, tensor<3x2x2x2xf32>)
      outs(%ones : tensor<1x3x3x5xf32>) -> tensor<1x3x3x5xf32>

  %shares = linalg.softmax dimension(1) ins(%x : !x) outs(%empty : !x) -> !x

  %no_positions = tensor.empty() : tensor<5x6xindex>
  %positions = linalg.generic {indexing_maps = [#all], iterator_types = ["parallel", "parallel"]}
      outs(%no_positions : tensor<5x6xindex>) {
  ^bb0(%out: index):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %flat = affine.apply affine_map<(i, j) -> (i * 6 + j)>(%i, %j)
    linalg.yield %flat : index
  } -> tensor<5x6xindex>

  // Partial sums may pass through the product and the difference, but not the constant.
  %zeros = arith.constant dense<0.0> : !x
  %left = linalg.matmul ins(%square, %x : tensor<5x5xf32>, !x) outs(%zeros : !x) -> !x
  %right = linalg.matmul ins(%square, %left : tensor<5x5xf32>, !x) outs(%x : !x) -> !x
  %difference = linalg.sub ins(%left, %right : !x, !x) outs(%empty : !x) -> !x
  %product = arith.mulf %difference, %x : !x
  %three = arith.constant 3.0 : f32
  %shifted = linalg.map ins(%product : !x) outs(%empty : !x) (%in: f32, %out: f32) {
    %sum = arith.addf %in, %three : f32
    linalg.yield %sum : f32
  }
  return %diagonal, %reversed, %looked_up, %mirrored, %antidiagonals, %embedded, %shares,
         %positions, %shifted
      : tensor<5xf32>, !x, !x, !x, tensor<10xf32>, tensor<1x3x3x5xf32>, !x, tensor<5x6xindex>, !x
}
