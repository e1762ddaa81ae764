// A batch of sequences, as other compilers write it: every size comes from tensor.dim.

#id2 = affine_map<(i, j) -> (i, j)>
#id3 = affine_map<(b, t, c) -> (b, t, c)>
!rows = tensor<?x12xf32>
!batch = tensor<?x?x12xf32>

func.func private @square(%x: !rows) -> !rows {
  %y = arith.mulf %x, %x : !rows
  return %y : !rows
}

func.func @main(%x: !batch, %w: tensor<?x12xf32>, %mask: tensor<?x?xf32>, %ids: tensor<?xi64>,
                %table: tensor<9x12xf32>, %past: !rows)
    -> (!batch, tensor<?xf32>, !rows, tensor<12xf32>, tensor<?x?x?xf32>, tensor<f32>, !rows) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %b = tensor.dim %x, %c0 : !batch
  %t = tensor.dim %x, %c1 : !batch
  %n = arith.muli %b, %t : index

  // A product over the flattened rows. The weight's `?` turns out to be 12.
  %flat = tensor.collapse_shape %x [[0, 1], [2]] : !batch into !rows
  %empty = tensor.empty(%n) : !rows
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !rows) -> !rows
  %product = linalg.matmul ins(%flat, %w : !rows, tensor<?x12xf32>) outs(%zeros : !rows) -> !rows
  %squares = func.call @square(%product) : (!rows) -> !rows

  // A lookup, with one id for each row.
  %looked = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, #id2, #id2],
                            iterator_types = ["parallel", "parallel"]}
      ins(%ids, %squares : tensor<?xi64>, !rows) outs(%product : !rows) {
  ^bb0(%id: i64, %in: f32, %out: f32):
    %row = arith.index_cast %id : i64 to index
    %column = linalg.index 1 : index
    %found = tensor.extract %table[%row, %column] : tensor<9x12xf32>
    %sum = arith.addf %in, %found : f32
    linalg.yield %sum : f32
  } -> !rows
  %again = arith.divsi %n, %t : index
  %y = tensor.expand_shape %looked [[0, 1], [2]] output_shape [%again, %t, 12] : !rows into !batch

  // A mask, and the position in the sequence over its length.
  %masked = linalg.generic {indexing_maps = [#id3, affine_map<(b, t, c) -> (b, t)>, #id3],
                            iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%y, %mask : !batch, tensor<?x?xf32>) outs(%x : !batch) {
  ^bb0(%in: f32, %m: f32, %out: f32):
    %at = linalg.index 1 : index
    %at64 = arith.index_cast %at : index to i64
    %t64 = arith.index_cast %t : index to i64
    %position = arith.sitofp %at64 : i64 to f32
    %length = arith.sitofp %t64 : i64 to f32
    %share = arith.divf %position, %length : f32
    %scaled = arith.mulf %in, %m : f32
    %sum = arith.addf %scaled, %share : f32
    linalg.yield %sum : f32
  } -> !batch

  // Attention's scores.
  %turned_empty = tensor.empty(%b, %t) : tensor<?x12x?xf32>
  %turned = linalg.transpose ins(%masked : !batch) outs(%turned_empty : tensor<?x12x?xf32>)
      permutation = [0, 2, 1]
  %blank = tensor.splat %zero[%b, %t, %t] : tensor<?x?x?xf32>
  %scores = linalg.batch_matmul ins(%x, %turned : !batch, tensor<?x12x?xf32>)
      outs(%blank : tensor<?x?x?xf32>) -> tensor<?x?x?xf32>
  %weights = linalg.softmax dimension(2) ins(%scores : tensor<?x?x?xf32>)
      outs(%blank : tensor<?x?x?xf32>) -> tensor<?x?x?xf32>

  // Reductions over sizes that vary.
  %lowest = arith.constant -1.0e9 : f32
  %floor = tensor.splat %lowest[%b] : tensor<?xf32>
  %peaks = linalg.reduce { arith.maximumf } ins(%masked : !batch) outs(%floor : tensor<?xf32>)
      dimensions = [1, 2]
  %ones = arith.constant dense<1.0> : tensor<12xf32>
  %sums = linalg.reduce { arith.addf } ins(%looked : !rows) outs(%ones : tensor<12xf32>)
      dimensions = [0]

  // All positions but the first, which is none of them at a length of 1.
  %less = arith.subi %t, %c1 : index
  %shifted = tensor.extract_slice %masked[0, 1, 4] [%b, %less, 4] [1, 1, 1]
      : !batch to tensor<?x?x4xf32>
  %tail = tensor.collapse_shape %shifted [[0, 1, 2]] : tensor<?x?x4xf32> into tensor<?xf32>
  %start = arith.constant dense<2.0> : tensor<f32>
  %total = linalg.reduce { arith.addf } ins(%tail : tensor<?xf32>) outs(%start : tensor<f32>)
      dimensions = [0]

  // Rows of other counts, joined and padded.
  %last = tensor.extract_slice %masked[0, %less, 0] [%b, 1, 12] [1, 1, 1] : !batch to !rows
  %twice = tensor.concat dim(0) %last, %last : (!rows, !rows) -> !rows
  %joined = tensor.concat dim(0) %past, %twice : (!rows, !rows) -> !rows
  %padded = tensor.pad %joined low[1, 0] high[%t, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : !rows to !rows
  %placed = tensor.insert_slice %last into %twice[0, 0] [%b, 12] [1, 1] : !rows into !rows

  // A loop over the positions, with a branch.
  %state = scf.for %i = %c0 to %t step %c1 iter_args(%carried = %last) -> !rows {
    %token = tensor.extract_slice %x[0, %i, 0] [%b, 1, 12] [1, 1, 1] : !batch to !rows
    %mixed = linalg.matmul ins(%carried, %w : !rows, tensor<?x12xf32>) outs(%token : !rows) -> !rows
    %first = arith.cmpi eq, %i, %c0 : index
    %next = scf.if %first -> !rows {
      scf.yield %token : !rows
    } else {
      %bounded = math.tanh %mixed : !rows
      scf.yield %bounded : !rows
    }
    scf.yield %next : !rows
  }
  %all = tensor.concat dim(0) %state, %placed : (!rows, !rows) -> !rows
  return %masked, %peaks, %padded, %sums, %weights, %total, %all
      : !batch, tensor<?xf32>, !rows, tensor<12xf32>, tensor<?x?x?xf32>, tensor<f32>, !rows
}
