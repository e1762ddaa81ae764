"builtin.module"() <{sym_name = "jit_products"}> ({
  "func.func"() <{arg_attrs = [{}, {}, {}, {}], function_type = (tensor<2x4x6xf32>, tensor<6x5xf32>, tensor<3x2x6xf32>, tensor<2xi32>) -> (tensor<2x5x4xf32>, tensor<2x4x6xf32>, tensor<4x6xf32>), res_attrs = [{jax.result_info = "result[0]"}, {jax.result_info = "result[1]"}, {jax.result_info = "result[2]"}], sym_name = "main", sym_visibility = "public"}> ({
  ^bb0(%arg0: tensor<2x4x6xf32>, %arg1: tensor<6x5xf32>, %arg2: tensor<3x2x6xf32>, %arg3: tensor<2xi32>):
    %0 = "stablehlo.dot_general"(%arg1, %arg0) <{dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [2]>, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]}> : (tensor<6x5xf32>, tensor<2x4x6xf32>) -> tensor<5x2x4xf32>
    %1 = "stablehlo.transpose"(%0) <{permutation = array<i64: 1, 0, 2>}> : (tensor<5x2x4xf32>) -> tensor<2x5x4xf32>
    %2 = "stablehlo.convolution"(%arg0, %arg2) <{batch_group_count = 1 : i64, dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, feature_group_count = 3 : i64, lhs_dilation = array<i64: 1>, padding = dense<1> : tensor<1x2xi64>, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>], rhs_dilation = array<i64: 1>, window_reversal = array<i1: false>, window_strides = array<i64: 1>}> : (tensor<2x4x6xf32>, tensor<3x2x6xf32>) -> tensor<2x4x6xf32>
    %3 = "stablehlo.slice"(%arg0) <{limit_indices = array<i64: 1, 4, 6>, start_indices = array<i64: 0, 0, 0>, strides = array<i64: 1, 1, 1>}> : (tensor<2x4x6xf32>) -> tensor<1x4x6xf32>
    %4 = "stablehlo.reshape"(%3) : (tensor<1x4x6xf32>) -> tensor<4x6xf32>
    %5 = "stablehlo.transpose"(%arg2) <{permutation = array<i64: 1, 0, 2>}> : (tensor<3x2x6xf32>) -> tensor<2x3x6xf32>
    %6 = "stablehlo.slice"(%5) <{limit_indices = array<i64: 2, 1, 6>, start_indices = array<i64: 0, 0, 0>, strides = array<i64: 1, 1, 1>}> : (tensor<2x3x6xf32>) -> tensor<2x1x6xf32>
    %7 = "stablehlo.broadcast_in_dim"(%6) <{broadcast_dimensions = array<i64: 0, 1, 3>}> : (tensor<2x1x6xf32>) -> tensor<2x1x6x6xf32>
    %8 = "stablehlo.reshape"(%7) : (tensor<2x1x6x6xf32>) -> tensor<2x6x6xf32>
    %9 = "chlo.ragged_dot"(%4, %8, %arg3) <{precision_config = [#chlo<precision DEFAULT>, #chlo<precision DEFAULT>], ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}> : (tensor<4x6xf32>, tensor<2x6x6xf32>, tensor<2xi32>) -> tensor<4x6xf32>
    "func.return"(%1, %2, %9) : (tensor<2x5x4xf32>, tensor<2x4x6xf32>, tensor<4x6xf32>) -> ()
  }) : () -> ()
}) {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} : () -> ()
