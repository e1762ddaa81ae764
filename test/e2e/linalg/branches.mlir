// Branches in a loop whose counter takes each of them, and one that the data decide.
!rows = tensor<7x6xf32>
!square = tensor<6x6xf32>
func.func @main(%x: !rows, %w: !square) -> (!rows, !rows, !square) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %zeros = arith.constant dense<0.0> : !rows
  %looped = scf.for %i = %c0 to %c3 step %c1 iter_args(%h = %x) -> !rows {
    %chosen = scf.index_switch %i -> !rows
    case 0 {
      %y = linalg.matmul ins(%h, %w : !rows, !square) outs(%zeros : !rows) -> !rows
      scf.yield %y : !rows
    }
    case 1 {
      scf.yield %h : !rows
    }
    default {
      %y = arith.addf %h, %x : !rows
      scf.yield %y : !rows
    }
    %first = arith.cmpi eq, %i, %c0 : index
    scf.if %first {
      %unused = math.exp %chosen : !rows
    }
    %next = math.tanh %chosen : !rows
    scf.yield %next : !rows
  }

  %zero = arith.constant 0.0 : f32
  %corner = tensor.extract %looped[%c3, %c1] : !rows
  %positive = arith.cmpf ogt, %corner, %zero : f32
  %either:2 = scf.if %positive -> (!rows, !square) {
    %y = linalg.matmul ins(%looped, %w : !rows, !square) outs(%x : !rows) -> !rows
    scf.yield %y, %w : !rows, !square
  } else {
    %y = linalg.matmul ins(%w, %w : !square, !square) outs(%w : !square) -> !square
    scf.yield %looped, %y : !rows, !square
  }
  return %looped, %either#0, %either#1 : !rows, !rows, !square
}
