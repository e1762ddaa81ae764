!line = tensor<?xf32>
module attributes {autoshard.given_sizes = ["arg0=6"]} {
  func.func @main(%x: !line) -> (!line, !line) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %n = tensor.dim %x, %c0 : !line
    %y:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %b = %x) -> (!line, !line) {
      %same = math.exp %a : !line
      %longer = tensor.concat dim(0) %a, %b : (!line, !line) -> !line
      scf.yield %same, %longer : !line, !line
    }
    return %y#0, %y#1 : !line, !line
  }
}
