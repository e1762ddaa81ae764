// Sizes that are quotients, a size that must be a multiple, and values whose sizes cannot be known.

!image = tensor<?x?x?x2xf32>
!line = tensor<?xf32>
!groups = tensor<?x4xf32>

func.func @main(%image: !image, %kernel: tensor<3x3x2x4xf32>, %line: !line)
    -> (tensor<?x?xf32>, !groups, tensor<4xf32>, tensor<f32>, tensor<f32>, !line, tensor<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %image, %c0 : !image
  %h = tensor.dim %image, %c1 : !image
  %w = tensor.dim %image, %c2 : !image

  // A padded convolution with a stride of 2, flattened by a shape that is data.
  %padded = tensor.pad %image low[0, 1, 1, 0] high[0, 1, 1, 0] {
  ^bb0(%a: index, %b: index, %c: index, %d: index):
    tensor.yield %zero : f32
  } : !image to !image
  %rows = affine.apply affine_map<()[h] -> ((h - 1) floordiv 2 + 1)>()[%h]
  %columns = arith.ceildivui %w, %c2 : index
  %blank = tensor.splat %zero[%n, %rows, %columns] : tensor<?x?x?x4xf32>
  %maps = linalg.conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>}
      ins(%padded, %kernel : !image, tensor<3x3x2x4xf32>) outs(%blank : tensor<?x?x?x4xf32>)
      -> tensor<?x?x?x4xf32>
  %area = arith.muli %rows, %columns : index
  %features = arith.muli %area, %c4 : index
  %shape = tensor.from_elements %n, %features : tensor<2xindex>
  %flat = tensor.reshape %maps(%shape) : (tensor<?x?x?x4xf32>, tensor<2xindex>) -> tensor<?x?xf32>

  // The line must be a multiple of 4 long.
  %length = tensor.dim %line, %c0 : !line
  %count = arith.divui %length, %c4 : index
  %exp = math.exp %line : !line
  %groups = tensor.expand_shape %exp [[0, 1]] output_shape [%count, 4] : !line into !groups
  %zeros = arith.constant dense<0.0> : tensor<4xf32>
  %sums = linalg.reduce { arith.addf } ins(%groups : !groups) outs(%zeros : tensor<4xf32>)
      dimensions = [0]

  // Windows that tile it.
  %half = arith.addi %count, %count : index
  %window = tensor.empty() : tensor<2xf32>
  %none = tensor.splat %zero[%half] : !line
  %pooled = linalg.generic {iterator_types = ["parallel", "reduction"], indexing_maps = [
      affine_map<(i, k) -> (i * 2 + k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>]}
      ins(%exp, %window : !line, tensor<2xf32>) outs(%none : !line) {
  ^bb0(%in: f32, %unused: f32, %out: f32):
    %sum = arith.addf %in, %out : f32
    linalg.yield %sum : f32
  } -> !line

  // A slice whose size depends on data.
  %first = tensor.extract %line[%c0] : !line
  %positive = arith.cmpf ogt, %first, %zero : f32
  %some = arith.select %positive, %count, %length : index
  %head = tensor.extract_slice %exp[0] [%some] [1] : !line to !line
  %start = arith.constant dense<0.0> : tensor<f32>
  %head_sum = linalg.reduce { arith.addf } ins(%head : !line) outs(%start : tensor<f32>)
      dimensions = [0]

  // One value that a loop carries grows, and the other does not.
  %grown, %kept = scf.for %i = %c0 to %c2 step %c1 iter_args(%a = %exp, %b = %pooled)
      -> (!line, !line) {
    %longer = tensor.concat dim(0) %a, %b : (!line, !line) -> !line
    %squared = math.sqrt %b : !line
    scf.yield %longer, %squared : !line, !line
  }
  %grown_sum = linalg.reduce { arith.addf } ins(%grown : !line) outs(%start : tensor<f32>)
      dimensions = [0]

  // An op with no rule, whose sizes are known all the same.
  %least = arith.minsi %n, %c4 : index
  %table = tensor.generate %least, %count {
  ^bb0(%i: index, %j: index):
    %element = tensor.extract %groups[%j, %i] : !groups
    tensor.yield %element : f32
  } : tensor<?x?xf32>
  %doubled = arith.addf %table, %table : tensor<?x?xf32>
  return %flat, %groups, %sums, %head_sum, %grown_sum, %kept, %doubled
      : tensor<?x?xf32>, !groups, tensor<4xf32>, tensor<f32>, tensor<f32>, !line, tensor<?x?xf32>
}
