// RUN: autoshard-opt %s --mesh x=2 --split-input-file --verify-diagnostics --emit=stablehlo

func.func @out_of_range(%x: tensor<4x6xf32>) -> tensor<6x4xf32> {
  // expected-warning @below {{no sharding rule covers 'stablehlo.transpose'}}
  %0 = "stablehlo.transpose"(%x) <{permutation = array<i64: 1, 7>}>
      : (tensor<4x6xf32>) -> tensor<6x4xf32>
  return %0 : tensor<6x4xf32>
}

// -----

func.func @unknown_field(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  // expected-warning @below {{no sharding rule covers 'stablehlo.dot_general'}}
  %0 = "stablehlo.dot_general"(%x, %x) <{dot_dimension_numbers = #stablehlo.dot<
      lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0], sparse = [1]>}>
      : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}

// -----

func.func @unknown_axis(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{the mesh x=2 has no axis 'y'}}
  %0 = "sdy.sharding_constraint"(%x) <{sharding = #sdy.sharding<@mesh, [{"y"}]>}>
      : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @per_device() -> tensor<ui32> {
  // expected-error @below {{'stablehlo.partition_id' depends on the device that runs it}}
  %0 = "stablehlo.partition_id"() : () -> tensor<ui32>
  return %0 : tensor<ui32>
}

// -----

func.func @other_vocabulary(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'math.exp' is no op of StableHLO}}
  %0 = math.exp %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}
