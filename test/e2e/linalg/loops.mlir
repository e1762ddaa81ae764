// Each kind of loop, on sizes that the mesh does not divide.
!rows = tensor<7x6xf32>
!square = tensor<6x6xf32>
!stack = tensor<3x6x6xf32>
!saved = tensor<3x7x6xf32>
func.func @main(%x: !rows, %w: !stack, %u: !square) -> (!rows, !saved, !square, !stack, !rows, !rows, !rows, f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %zeros = arith.constant dense<0.0> : !rows
  %no_sum = arith.constant dense<0.0> : !square
  %none = arith.constant dense<0.0> : !saved

  // A scan: it passes its weights on unchanged, fills a stack and sums a product.
  %scan:4 = scf.for %i = %c0 to %c3 step %c1 iter_args(%h = %x, %all = %w, %kept = %none, %sum = %no_sum)
      -> (!rows, !stack, !saved, !square) {
    %layer = tensor.extract_slice %all[%i, 0, 0] [1, 6, 6] [1, 1, 1] : !stack to !square
    %y = linalg.matmul ins(%h, %layer : !rows, !square) outs(%zeros : !rows) -> !rows
    %next = math.tanh %y : !rows
    %more = tensor.insert_slice %next into %kept[%i, 0, 0] [1, 7, 6] [1, 1, 1] : !rows into !saved
    %empty = tensor.empty() : tensor<6x7xf32>
    %turned = linalg.transpose ins(%h : !rows) outs(%empty : tensor<6x7xf32>) permutation = [1, 0]
    %term = linalg.matmul ins(%turned, %next : tensor<6x7xf32>, !rows) outs(%no_sum : !square) -> !square
    %total = arith.addf %sum, %term : !square
    scf.yield %next, %all, %more, %total : !rows, !stack, !saved, !square
  }

  // Nested loops that capture from two levels, and swap what they carry.
  %pair:2 = scf.for %i = %c0 to %c2 step %c1 iter_args(%a = %x, %b = %scan#0) -> (!rows, !rows) {
    %scaled = arith.mulf %a, %x : !rows
    %inner = scf.for %j = %i to %c3 step %c1 iter_args(%h = %b) -> !rows {
      %y = linalg.matmul ins(%h, %u : !rows, !square) outs(%scaled : !rows) -> !rows
      %next = math.tanh %y : !rows
      scf.yield %next : !rows
    }
    scf.yield %inner, %a : !rows, !rows
  }

  // The data decide when it ends, and the two regions take different values.
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %half = arith.constant dense<0.5> : !rows
  %last:3 = scf.while (%h = %x, %count = %zero, %factor = %half) : (!rows, f32, !rows) -> (f32, !rows, !rows) {
    %squares = arith.mulf %h, %h : !rows
    %start = arith.constant dense<0.0> : tensor<f32>
    %norm = linalg.reduce { arith.addf } ins(%squares : !rows) outs(%start : tensor<f32>) dimensions = [0, 1]
    %size = tensor.extract %norm[] : tensor<f32>
    %bound = arith.constant 1.0e-2 : f32
    %large = arith.cmpf ogt, %size, %bound : f32
    %less = arith.mulf %h, %factor : !rows
    scf.condition(%large) %count, %factor, %less : f32, !rows, !rows
  } do {
  ^bb0(%count: f32, %factor: !rows, %h: !rows):
    %next = math.tanh %h : !rows
    %more = arith.addf %count, %one : f32
    scf.yield %next, %more, %factor : !rows, f32, !rows
  }
  return %scan#0, %scan#2, %scan#3, %scan#1, %pair#0, %pair#1, %last#2, %last#0
      : !rows, !saved, !square, !stack, !rows, !rows, !rows, f32
}
