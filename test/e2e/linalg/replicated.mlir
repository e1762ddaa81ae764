// Ops with no rule: a loop that captures, a recursion, memory and a size that is not static.

!x = tensor<5x5xf32>

func.func private @power(%x: !x, %n: index) -> !x {
  %c1 = arith.constant 1 : index
  %done = arith.cmpi eq, %n, %c1 : index
  %y = scf.if %done -> !x {
    scf.yield %x : !x
  } else {
    %fewer = arith.subi %n, %c1 : index
    %rest = func.call @power(%x, %fewer) : (!x, index) -> !x
    %product = arith.mulf %rest, %x : !x
    scf.yield %product : !x
  }
  return %y : !x
}

func.func @main(%x: !x, %w: !x) -> (!x, !x, f32, !x, tensor<3x5x2xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %tanh = math.tanh %w : !x
  %looped = scf.for %i = %c0 to %c3 step %c1 iter_args(%state = %x) -> !x {
    %next = linalg.matmul ins(%state, %tanh : !x, !x) outs(%x : !x) -> !x
    scf.yield %next : !x
  }
  %cubed = call @power(%tanh, %c3) : (!x, index) -> !x

  %cell = memref.alloca() : memref<f32>
  %first = tensor.extract %looped[%c0, %c1] : !x
  memref.store %first, %cell[] : memref<f32>
  %old = memref.load %cell[] : memref<f32>
  %doubled = arith.addf %old, %old : f32
  memref.store %doubled, %cell[] : memref<f32>
  %new = memref.load %cell[] : memref<f32>

  %some = tensor.extract_slice %tanh[0, 0] [%c3, 5] [1, 1] : !x to tensor<?x5xf32>
  %erf = math.erf %some : tensor<?x5xf32>
  %patched = tensor.insert_slice %erf into %x[1, 0] [%c3, 5] [1, 1] : tensor<?x5xf32> into !x

  %tiles = tensor.empty() : tensor<3x5x2xf32>
  %packed = linalg.pack %patched padding_value(%new : f32) inner_dims_pos = [0] inner_tiles = [2]
      into %tiles : !x -> tensor<3x5x2xf32>
  return %looped, %cubed, %new, %patched, %packed : !x, !x, f32, !x, tensor<3x5x2xf32>
}
