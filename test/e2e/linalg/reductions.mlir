// Every combiner, from initial values that are not neutral. Sizes of 2 and 5 leave empty shards.

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
!floats = tensor<2x5xf32>
!ints = tensor<2x5xi32>

func.func @main(%x: !floats, %start: tensor<2xf32>, %n: !ints, %flags: tensor<9x2xi1>)
    -> (tensor<2xf32>, tensor<f32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>,
        tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>,
        tensor<2xi32>, tensor<9xi1>, tensor<9xi1>, tensor<2xf32>, tensor<2xi64>) {
  %three = arith.constant dense<3.0> : tensor<f32>
  %nans = arith.constant dense<0x7FC00000> : tensor<2xf32>
  %ones = arith.constant dense<1.0> : tensor<2xf32>
  %sum = linalg.reduce { arith.addf } ins(%x : !floats) outs(%start : tensor<2xf32>) dimensions = [1]
  %total = linalg.reduce { arith.addf } ins(%x : !floats) outs(%three : tensor<f32>) dimensions = [0, 1]
  %max = linalg.reduce { arith.maximumf } ins(%x : !floats) outs(%start : tensor<2xf32>) dimensions = [1]
  %min = linalg.reduce { arith.minimumf } ins(%x : !floats) outs(%start : tensor<2xf32>) dimensions = [1]
  %maxnum = linalg.reduce { arith.maxnumf } ins(%x : !floats) outs(%nans : tensor<2xf32>) dimensions = [1]
  %minnum = linalg.reduce { arith.minnumf } ins(%x : !floats) outs(%ones : tensor<2xf32>) dimensions = [1]
  %product = linalg.reduce { arith.mulf } ins(%x : !floats) outs(%start : tensor<2xf32>) dimensions = [1]
  %less = linalg.reduce ins(%x : !floats) outs(%start : tensor<2xf32>) dimensions = [1]
    (%in: f32, %so_far: f32) {
      %next = arith.subf %so_far, %in : f32
      linalg.yield %next : f32
    }
  %alternating = linalg.reduce ins(%x : !floats) outs(%start : tensor<2xf32>) dimensions = [1]
    (%in: f32, %so_far: f32) {
      %next = arith.subf %in, %so_far : f32
      linalg.yield %next : f32
    }

  %fives = arith.constant dense<5> : !ints
  %signed = arith.subi %n, %fives : !ints
  %twos = arith.constant dense<2> : tensor<2xi32>
  %isum = linalg.reduce { arith.addi } ins(%signed : !ints) outs(%twos : tensor<2xi32>) dimensions = [1]
  %imax = linalg.reduce { arith.maxsi } ins(%signed : !ints) outs(%twos : tensor<2xi32>) dimensions = [1]
  %imin = linalg.reduce { arith.minsi } ins(%signed : !ints) outs(%twos : tensor<2xi32>) dimensions = [1]
  %umax = linalg.reduce { arith.maxui } ins(%signed : !ints) outs(%twos : tensor<2xi32>) dimensions = [1]
  %false = arith.constant dense<false> : tensor<9xi1>
  %true = arith.constant dense<true> : tensor<9xi1>
  %any = linalg.reduce { arith.ori } ins(%flags : tensor<9x2xi1>) outs(%false : tensor<9xi1>) dimensions = [1]
  %every = linalg.reduce { arith.andi } ins(%flags : tensor<9x2xi1>) outs(%true : tensor<9xi1>) dimensions = [1]

  %lowest = arith.constant dense<0xFF800000> : tensor<2xf32>
  %first = arith.constant dense<0> : tensor<2xi64>
  %best:2 = linalg.generic {indexing_maps = [#all, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !floats) outs(%lowest, %first : tensor<2xf32>, tensor<2xi64>) {
  ^bb0(%in: f32, %value: f32, %where: i64):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i64
    %better = arith.cmpf ogt, %in, %value : f32
    %new_value = arith.maximumf %in, %value : f32
    %new_where = arith.select %better, %here, %where : i64
    linalg.yield %new_value, %new_where : f32, i64
  } -> (tensor<2xf32>, tensor<2xi64>)

  %weighted = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !floats) outs(%best#0 : tensor<2xf32>) {
  ^bb0(%in: f32, %so_far: f32):
    %j = linalg.index 1 : index
    %integer = arith.index_cast %j : index to i32
    %weight = arith.sitofp %integer : i32 to f32
    %term = arith.mulf %in, %weight : f32
    %next = arith.addf %term, %so_far : f32
    linalg.yield %next : f32
  } -> tensor<2xf32>
  return %sum, %total, %max, %min, %maxnum, %minnum, %product, %less, %alternating, %isum, %imax,
         %imin, %umax, %any, %every, %weighted, %best#1
      : tensor<2xf32>, tensor<f32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>,
        tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>,
        tensor<2xi32>, tensor<9xi1>, tensor<9xi1>, tensor<2xf32>, tensor<2xi64>
}
