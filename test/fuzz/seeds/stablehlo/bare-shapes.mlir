!line = tensor<?xf32>
!rows = tensor<?x?xf32>
module attributes {autoshard.given_sizes = ["arg0=6x10", "arg1=20"]} {
  func.func @main(%x: !rows, %y: !line) -> (tensor<?x4xf32>, !line, !rows, !rows) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c3 = arith.constant 3 : index
    %c4 = arith.constant 4 : index
    %n = tensor.dim %x, %c0 : !rows
    %m = tensor.dim %x, %c1 : !rows
    %k = tensor.dim %y, %c0 : !line
    %flat = tensor.collapse_shape %x [[0, 1]] : !rows into !line
    %quarter = arith.divsi %k, %c4 : index
    %groups = tensor.expand_shape %y [[0, 1]] output_shape [%quarter, 4] : !line into tensor<?x4xf32>
    %joined = tensor.concat dim(0) %flat, %y : (!line, !line) -> !line
    %negative = arith.cmpi slt, %n, %c0 : index
    %all = arith.select %negative, %c0, %n : index
    %two = tensor.extract_slice %x[0, 0] [%all, %c2] [1, 1] : !rows to !rows
    %less = arith.subi %m, %c3 : index
    %half = arith.divsi %less, %c2 : index
    %few = affine.min affine_map<(n) -> (n, 4)>(%n)
    %blank = tensor.empty(%half, %few) : !rows
    return %groups, %joined, %two, %blank : tensor<?x4xf32>, !line, !rows, !rows
  }
}
