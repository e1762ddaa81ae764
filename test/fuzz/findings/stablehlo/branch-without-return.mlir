"builtin.module"() <{sym_name = "jit_step"}> ({
  "func.func"() <{arg_attrs = [{tf.aliasing_output = 0 : i32}, {}], function_type = (tensor<5x2xf32>, tensor<5x2xf32>) -> tensor<5x2xf32>, res_attrs = [{jax.result_info = "result['w']"}], sym_name = "main", sym_visibility = "public"}> ({
  ^bb0(%arg0: tensor<5x2xf32> loc("state['w']"), %arg1: tensor<5x2xf32> loc("x")):
    %0 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32> loc("jit(step)")
    %1 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32> loc("jit(step)/Block_0/scan")
    %2:4 = "stablehlo.while"(%arg1, %1, %0, %arg0) ({
    ^bb0(%arg6: tensor<5x2xf32> loc("while:"("while")), %arg7: tensor<i32> loc("while:"("while")), %arg8: tensor<i32> loc("while:"("while")), %arg9: tensor<5x2xf32> loc("while:"("while"))):
      %14 = "stablehlo.constant"() <{value = dense<3> : tensor<i32>}> : () -> tensor<i32> loc("jit(step)/Block_0/while")
      %15 = "stablehlo.compare"(%arg7, %14) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<i32>, tensor<i32>) -> tensor<i1> loc("jit(step)/Block_0/while/cond/lt")
      "stablehlo.return"(%15) : (tensor<i1>) -> () loc("jit(step)/Block_0/while")
    }, {
    ^bb0(%arg2: tensor<5x2xf32> loc("while:"("while")), %arg3: tensor<i32> loc("while:"("while")), %arg4: tensor<i32> loc("while:"("while")), %arg5: tensor<5x2xf32> loc("while:"("while"))):
      %3 = "stablehlo.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32> loc("jit(step)/Block_0/while/body")
      %4 = "stablehlo.add"(%arg4, %3) : (tensor<i32>, tensor<i32>) -> tensor<i32> loc("jit(step)/Block_0/while/body/add")
      %5 = "stablehlo.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32> loc("jit(step)/Block_0/while/body")
      %6 = "stablehlo.compare"(%arg4, %5)  : (tensor<i32>, tensor<i32>) -> tensor<i1> loc("jit(step)/Block_0/while/body/gt")
      %7 = "stablehlo.convert"(%6) : (tensor<i1>) -> tensor<i32> loc("jit(step)/Block_0/while/body/convert_element_type")
      %8 = "stablehlo.case"(%7) ({
        %12:2 = "stablehlo.optimization_barrier"(%arg5, %arg2) : (tensor<5x2xf32>, tensor<5x2xf32>) -> (tensor<5x2xf32>, tensor<5x2xf32>) loc("jit(step)/Block_0/while/body/cond/branch_")
      }) : (tensor<i32>) -> tensor<5x2xf32> loc("jit(step)/Block_0/while/body/cond")
      %4294967297 = "stablehlo.constant"() <{value = dense<12> : tensor<i32>}> : () -> tensor<i32> loc("jit(step)/Block_0/while")
      %10 = "stablehlo.add"(%arg3, %4294967297) : (tensor<i32>, tensor<i32>) -> tensor<i32> loc("jit(step)/Block_0/while/body/add")
      "stablehlo.return"(%arg2, %10, %4, %8) : (tensor<5x2xf32>, tensor<i32>, tensor<i32>, tensor<5x2xf32>) -> () loc("jit(step)/Block_0/while")
    }) : (tensor<5x2xf32>, tensor<i32>, tensor<i32>, tensor<5x2xf32>) -> (tensor<5x2xf32>, tensor<i32>, tensor<i32>, tensor<5x2xf32>) loc("jit(step)/Block_0/ghile")
    "func.return"(%2#3) : (tensor<5x2xf32>) -> () loc("jit(step)")
  }) : () -> () loc(unknown)
}) {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} : () -> () loc(unknown)
