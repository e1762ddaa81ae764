// Causal attention over 11 tokens, with 5 heads of 6 and a fused query, key and value.

#scores = affine_map<(h, q, k) -> (h, q, k)>
#rows = affine_map<(h, q, k) -> (h, q)>

func.func private @heads(%x: tensor<11x30xf32>) -> tensor<5x11x6xf32> {
  %split = tensor.expand_shape %x [[0], [1, 2]] output_shape [11, 5, 6]
      : tensor<11x30xf32> into tensor<11x5x6xf32>
  %empty = tensor.empty() : tensor<5x11x6xf32>
  %heads = linalg.transpose ins(%split : tensor<11x5x6xf32>) outs(%empty : tensor<5x11x6xf32>)
      permutation = [1, 0, 2]
  return %heads : tensor<5x11x6xf32>
}

func.func private @softmax(%x: tensor<5x11x11xf32>) -> tensor<5x11x11xf32> {
  %lowest = arith.constant dense<0xFF800000> : tensor<5x11xf32>
  %zeros = arith.constant dense<0.0> : tensor<5x11xf32>
  %peak = linalg.reduce { arith.maximumf } ins(%x : tensor<5x11x11xf32>)
      outs(%lowest : tensor<5x11xf32>) dimensions = [2]
  %exps = linalg.generic {indexing_maps = [#rows, #scores],
                          iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%peak : tensor<5x11xf32>) outs(%x : tensor<5x11x11xf32>) {
  ^bb0(%most: f32, %score: f32):
    %shifted = arith.subf %score, %most : f32
    %exp = math.exp %shifted : f32
    linalg.yield %exp : f32
  } -> tensor<5x11x11xf32>
  %total = linalg.reduce { arith.addf } ins(%exps : tensor<5x11x11xf32>)
      outs(%zeros : tensor<5x11xf32>) dimensions = [2]
  %totals = linalg.broadcast ins(%total : tensor<5x11xf32>) outs(%x : tensor<5x11x11xf32>)
      dimensions = [2]
  %shares = arith.divf %exps, %totals : tensor<5x11x11xf32>
  return %shares : tensor<5x11x11xf32>
}

func.func @main(%x: tensor<11x14xf32>, %qkv: tensor<14x90xf32>, %out: tensor<30x14xf32>)
    -> tensor<11x14xf32> {
  %zeros = arith.constant dense<0.0> : tensor<11x90xf32>
  %fused = linalg.matmul ins(%x, %qkv : tensor<11x14xf32>, tensor<14x90xf32>)
      outs(%zeros : tensor<11x90xf32>) -> tensor<11x90xf32>
  %q0 = tensor.extract_slice %fused[0, 0] [11, 30] [1, 1] : tensor<11x90xf32> to tensor<11x30xf32>
  %k0 = tensor.extract_slice %fused[0, 30] [11, 30] [1, 1] : tensor<11x90xf32> to tensor<11x30xf32>
  %v0 = tensor.extract_slice %fused[0, 60] [11, 30] [1, 1] : tensor<11x90xf32> to tensor<11x30xf32>
  %q = call @heads(%q0) : (tensor<11x30xf32>) -> tensor<5x11x6xf32>
  %k = call @heads(%k0) : (tensor<11x30xf32>) -> tensor<5x11x6xf32>
  %v = call @heads(%v0) : (tensor<11x30xf32>) -> tensor<5x11x6xf32>

  %no_scores = arith.constant dense<0.0> : tensor<5x11x11xf32>
  %scores = linalg.batch_matmul
      indexing_maps = [affine_map<(h, q, k, d) -> (h, q, d)>, affine_map<(h, q, k, d) -> (h, k, d)>,
                       affine_map<(h, q, k, d) -> (h, q, k)>]
      ins(%q, %k : tensor<5x11x6xf32>, tensor<5x11x6xf32>)
      outs(%no_scores : tensor<5x11x11xf32>) -> tensor<5x11x11xf32>
  %scale = arith.constant 0.408248 : f32
  %hidden = arith.constant 0xFF800000 : f32
  %masked = linalg.generic {indexing_maps = [#scores],
                            iterator_types = ["parallel", "parallel", "parallel"]}
      outs(%scores : tensor<5x11x11xf32>) {
  ^bb0(%score: f32):
    %query = linalg.index 1 : index
    %key = linalg.index 2 : index
    %seen = arith.cmpi ule, %key, %query : index
    %scaled = arith.mulf %score, %scale : f32
    %kept = arith.select %seen, %scaled, %hidden : f32
    linalg.yield %kept : f32
  } -> tensor<5x11x11xf32>
  %shares = call @softmax(%masked) : (tensor<5x11x11xf32>) -> tensor<5x11x11xf32>

  %no_values = arith.constant dense<0.0> : tensor<11x5x6xf32>
  %mixed = linalg.contract
      indexing_maps = [affine_map<(q, h, d, k) -> (h, q, k)>, affine_map<(q, h, d, k) -> (h, k, d)>,
                       affine_map<(q, h, d, k) -> (q, h, d)>]
      ins(%shares, %v : tensor<5x11x11xf32>, tensor<5x11x6xf32>)
      outs(%no_values : tensor<11x5x6xf32>) -> tensor<11x5x6xf32>
  %merged = tensor.collapse_shape %mixed [[0], [1, 2]] : tensor<11x5x6xf32> into tensor<11x30xf32>
  // The residual is the initial value of the last product.
  %y = linalg.matmul ins(%merged, %out : tensor<11x30xf32>, tensor<30x14xf32>)
      outs(%x : tensor<11x14xf32>) -> tensor<11x14xf32>
  return %y : tensor<11x14xf32>
}
