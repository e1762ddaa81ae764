module attributes {autoshard.cluster = "<cluster version='1'><device name='a100' efficiency='0.8' launch-us='10'><flops type='int8' tera-per-second='624'/><flops type='float16' tera-per-second='312'/><flops type='bfloat16' tera-per-second='312'/><flops type='float32' tera-per-second='19.5'/><flops type='float64' tera-per-second='19.5'/></device><memory size='80000000000' gb-per-second='2039' efficiency='0.85'/><link gb-per-second='300' efficiency='0.76' latency-us='8' switch-reduces='false'/><pcie gb-per-second='31.5'/><network cards='8' gb-per-second='25' efficiency='0.97' latency-us='25'/><nodes devices='8'/></cluster>", autoshard.memory_limit = 1048576 : i64, autoshard.mesh = "dp=2,tp=2", autoshard.rules = [{file = "tanh.rules", text = "version 1\0Aaten::tanh = r _ -> r _\0A"}], autoshard.version = 1 : i64} {
  func.func @main(%arg0: tensor<11x6xf32> {autoshard.name = "embed.weight", autoshard.optimizer = "adamw", autoshard.placement = "S(0),R", autoshard.role = "parameter", autoshard.tied = ["head.weight"]}, %arg1: tensor<6x6xf32> {autoshard.name = "layers.0.weight", autoshard.optimizer = "adamw", autoshard.placement = "S(0),R", autoshard.role = "parameter", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp", autoshard.unit = "layers.0"}, %arg2: tensor<6xf32> {autoshard.name = "layers.0.bias", autoshard.optimizer = "adamw", autoshard.placement = "S(0),R", autoshard.role = "parameter", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp", autoshard.unit = "layers.0"}, %arg3: tensor<6x6xf32> {autoshard.name = "layers.1.weight", autoshard.optimizer = "adamw", autoshard.placement = "S(1),R", autoshard.role = "parameter", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp", autoshard.unit = "layers.1"}, %arg4: tensor<6xf32> {autoshard.name = "layers.1.bias", autoshard.optimizer = "adamw", autoshard.placement = "S(0),R", autoshard.role = "parameter", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp", autoshard.unit = "layers.1"}, %arg5: tensor<6x6xf32> {autoshard.name = "layers.2.weight", autoshard.optimizer = "adamw", autoshard.placement = "S(0),S(1)", autoshard.role = "parameter", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp", autoshard.unit = "layers.2"}, %arg6: tensor<6xf32> {autoshard.name = "layers.2.bias", autoshard.optimizer = "adamw", autoshard.placement = "S(0),R", autoshard.role = "parameter", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp", autoshard.unit = "layers.2"}, %arg7: tensor<10xi64> {autoshard.input = 0 : i64, autoshard.name = "ids", autoshard.placement = "R,R", autoshard.role = "input"}, %arg8: tensor<10xi64> {autoshard.input = 1 : i64, autoshard.name = "labels", autoshard.placement = "R,S(0)", autoshard.role = "input"}) -> (tensor<f32> {autoshard.output = 0 : i64, autoshard.placement = "R,R", autoshard.role = "loss"}, tensor<11x6xf32> {autoshard.of = 0 : i64, autoshard.output = 1 : i64, autoshard.placement = "S(0),R", autoshard.role = "gradient"}, tensor<6x6xf32> {autoshard.of = 1 : i64, autoshard.output = 2 : i64, autoshard.placement = "S(0),R", autoshard.role = "gradient"}, tensor<6xf32> {autoshard.of = 2 : i64, autoshard.output = 3 : i64, autoshard.placement = "S(0),R", autoshard.role = "gradient"}, tensor<6x6xf32> {autoshard.of = 3 : i64, autoshard.output = 4 : i64, autoshard.placement = "S(1),R", autoshard.role = "gradient"}, tensor<6xf32> {autoshard.of = 4 : i64, autoshard.output = 5 : i64, autoshard.placement = "S(0),R", autoshard.role = "gradient"}, tensor<6x6xf32> {autoshard.of = 5 : i64, autoshard.output = 6 : i64, autoshard.placement = "S(0),S(1)", autoshard.role = "gradient"}, tensor<6xf32> {autoshard.of = 6 : i64, autoshard.output = 7 : i64, autoshard.placement = "S(0),R", autoshard.role = "gradient"}) attributes {autoshard.bound_seconds = 4.145000e-09 : f64, autoshard.cost_seconds = 0.001658062829 : f64, autoshard.data_parallel = {cost_seconds = 3.2001232000000002E-4 : f64, fits = true, peak_bytes = 4084 : i64}, autoshard.fsdp = {cost_seconds = 4.9401798699999998E-4 : f64, fits = true, peak_bytes = 2500 : i64}, autoshard.modules = [["", "model.Tied"], ["embed", "torch.nn.modules.sparse.Embedding"], ["layers", "torch.nn.modules.container.ModuleList"], ["layers.0", "torch.nn.modules.linear.Linear"], ["layers.1", "torch.nn.modules.linear.Linear"], ["layers.2", "torch.nn.modules.linear.Linear"], ["head", "torch.nn.modules.linear.Linear"]]} {
    %0 = "autoshard.reshard"(%arg0) {autoshard.placement = "P(sum),S(0)"} : (tensor<11x6xf32>) -> tensor<11x6xf32>
    %1 = "autoshard.reshard"(%0) {autoshard.placement = "R,P(sum)"} : (tensor<11x6xf32>) -> tensor<11x6xf32>
    %2 = "autoshard.reshard"(%arg7) {autoshard.placement = "S(0),R"} : (tensor<10xi64>) -> tensor<10xi64>
    %3 = "aten.embedding"(%1, %2) {autoshard.class = "torch.nn.modules.sparse.Embedding", autoshard.module = "embed", autoshard.placement = "S(0),P(sum)"} : (tensor<11x6xf32>, tensor<10xi64>) -> tensor<10x6xf32>
    %4 = "autoshard.reshard"(%arg2) {autoshard.placement = "R,R"} : (tensor<6xf32>) -> tensor<6xf32>
    %5 = "autoshard.reshard"(%3) {autoshard.placement = "S(0),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %6 = "autoshard.reshard"(%5) {autoshard.placement = "P(sum),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %7 = "autoshard.reshard"(%arg1) {autoshard.placement = "R,R"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %8 = "aten.t"(%7) {autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.placement = "R,R", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %9 = "aten.addmm"(%4, %6, %8) {autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.placement = "P(sum),R", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<6xf32>, tensor<10x6xf32>, tensor<6x6xf32>) -> tensor<10x6xf32>
    %10 = "autoshard.reshard"(%9) {autoshard.placement = "R,S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %11 = "aten.tanh"(%10) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "R,S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %12 = "autoshard.reshard"(%11) {autoshard.placement = "S(0),S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %13 = "autoshard.reshard"(%12) {autoshard.placement = "S(0),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %14 = "aten.add.Tensor"(%5, %13) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(0),R"} : (tensor<10x6xf32>, tensor<10x6xf32>) -> tensor<10x6xf32>
    %15 = "autoshard.reshard"(%arg4) {autoshard.placement = "R,R"} : (tensor<6xf32>) -> tensor<6xf32>
    %16 = "autoshard.reshard"(%14) {autoshard.placement = "P(sum),P(sum)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %17 = "autoshard.reshard"(%16) {autoshard.placement = "S(1),P(sum)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %18 = "autoshard.reshard"(%17) {autoshard.placement = "P(sum),S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %19 = "autoshard.reshard"(%arg3) {autoshard.placement = "R,R"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %20 = "aten.t"(%19) {autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.placement = "R,R", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %21 = "aten.addmm"(%15, %18, %20) {autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.placement = "P(sum),S(0)", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<6xf32>, tensor<10x6xf32>, tensor<6x6xf32>) -> tensor<10x6xf32>
    %22 = "autoshard.reshard"(%21) {autoshard.placement = "R,S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %23 = "aten.tanh"(%22) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "R,S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %24 = "autoshard.reshard"(%17) {autoshard.placement = "P(sum),S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %25 = "autoshard.reshard"(%23) {autoshard.placement = "P(sum),S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %26 = "aten.add.Tensor"(%24, %25) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "P(sum),S(0)"} : (tensor<10x6xf32>, tensor<10x6xf32>) -> tensor<10x6xf32>
    %27 = "autoshard.reshard"(%arg6) {autoshard.placement = "R,R"} : (tensor<6xf32>) -> tensor<6xf32>
    %28 = "autoshard.reshard"(%26) {autoshard.placement = "R,S(1)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %29 = "autoshard.reshard"(%28) {autoshard.placement = "S(1),P(sum)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %30 = "autoshard.reshard"(%29) {autoshard.placement = "P(sum),S(1)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %31 = "autoshard.reshard"(%arg5) {autoshard.placement = "R,S(1)"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %32 = "aten.t"(%31) {autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.placement = "R,S(0)", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %33 = "aten.addmm"(%27, %30, %32) {autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.placement = "P(sum),P(sum)", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<6xf32>, tensor<10x6xf32>, tensor<6x6xf32>) -> tensor<10x6xf32>
    %34 = "autoshard.reshard"(%33) {autoshard.placement = "S(0),S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %35 = "aten.tanh"(%34) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(0),S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %36 = "autoshard.reshard"(%29) {autoshard.placement = "R,P(sum)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %37 = "autoshard.reshard"(%35) {autoshard.placement = "R,R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %38 = "autoshard.reshard"(%37) {autoshard.placement = "R,P(sum)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %39 = "aten.add.Tensor"(%36, %38) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "R,P(sum)"} : (tensor<10x6xf32>, tensor<10x6xf32>) -> tensor<10x6xf32>
    %40 = "autoshard.reshard"(%39) {autoshard.placement = "S(1),P(sum)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %41 = "autoshard.reshard"(%40) {autoshard.placement = "P(sum),S(1)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %42 = "autoshard.reshard"(%0) {autoshard.placement = "R,S(1)"} : (tensor<11x6xf32>) -> tensor<11x6xf32>
    %43 = "aten.t"(%42) {autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head", autoshard.placement = "R,S(0)"} : (tensor<11x6xf32>) -> tensor<6x11xf32>
    %44 = "aten.mm"(%41, %43) {autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head", autoshard.placement = "P(sum),P(sum)"} : (tensor<10x6xf32>, tensor<6x11xf32>) -> tensor<10x11xf32>
    %45 = "autoshard.reshard"(%44) {autoshard.placement = "S(1),S(0)"} : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %46 = "aten._log_softmax"(%45) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(1),S(0)", dim = 1 : i64, half_to_float = false} : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %47 = "autoshard.reshard"(%46) {autoshard.placement = "R,R"} : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %48 = "autoshard.reshard"(%47) {autoshard.placement = "S(0),S(0)"} : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %49 = "autoshard.reshard"(%arg8) {autoshard.placement = "R,R"} : (tensor<10xi64>) -> tensor<10xi64>
    %50 = "autoshard.reshard"(%49) {autoshard.placement = "S(0),S(0)"} : (tensor<10xi64>) -> tensor<10xi64>
    %51:2 = "aten.nll_loss_forward"(%48, %50) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = ["P(sum),P(sum)", "R,R"], ignore_index = -100 : i64, reduction = 1 : i64, weight} : (tensor<10x11xf32>, tensor<10xi64>) -> (tensor<f32>, tensor<f32>)
    %52 = "autoshard.reshard"(%51#0) {autoshard.placement = "R,R"} : (tensor<f32>) -> tensor<f32>
    %53 = "aten.ones"() {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "R,R", device = @device, dtype = f32, size = []} : () -> tensor<f32>
    %54 = "autoshard.reshard"(%47) {autoshard.placement = "R,S(0)"} : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %55 = "autoshard.reshard"(%54) {autoshard.placement = "S(0),R"} : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %56 = "autoshard.reshard"(%49) {autoshard.placement = "S(0),R"} : (tensor<10xi64>) -> tensor<10xi64>
    %57 = "aten.nll_loss_backward"(%53, %55, %56, %51#1) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(0),R", ignore_index = -100 : i64, reduction = 1 : i64, total_weight = 3 : index, weight} : (tensor<f32>, tensor<10x11xf32>, tensor<10xi64>, tensor<f32>) -> tensor<10x11xf32>
    %58 = "autoshard.reshard"(%57) {autoshard.placement = "S(0),P(sum)"} : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %59 = "autoshard.reshard"(%54) {autoshard.placement = "S(0),R"} : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %60 = "aten.alias"(%59) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(0),R"} : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %61 = "aten.alias"(%60) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(0),R"} : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %62 = "aten._log_softmax_backward_data"(%58, %61) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(0),P(sum)", dim = 1 : i64, input_dtype = f32} : (tensor<10x11xf32>, tensor<10x11xf32>) -> tensor<10x11xf32>
    %63 = "autoshard.reshard"(%62) {autoshard.placement = "S(0),S(1)"} : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %64 = "autoshard.reshard"(%63) {autoshard.placement = "S(1),S(1)"} : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %65 = "aten.t"(%64) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head", autoshard.placement = "S(0),S(0)"} : (tensor<10x11xf32>) -> tensor<11x10xf32>
    %66 = "autoshard.reshard"(%40) {autoshard.placement = "R,R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %67 = "aten.mm"(%65, %66) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head", autoshard.placement = "S(0),S(0)"} : (tensor<11x10xf32>, tensor<10x6xf32>) -> tensor<11x6xf32>
    %68 = "autoshard.reshard"(%63) {autoshard.placement = "S(1),S(0)"} : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %69 = "aten.t"(%arg0) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head", autoshard.placement = "S(1),R"} : (tensor<11x6xf32>) -> tensor<6x11xf32>
    %70 = "aten.t"(%69) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head", autoshard.placement = "S(0),R"} : (tensor<6x11xf32>) -> tensor<11x6xf32>
    %71 = "aten.mm"(%68, %70) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head", autoshard.placement = "P(sum),S(0)"} : (tensor<10x11xf32>, tensor<11x6xf32>) -> tensor<10x6xf32>
    %72 = "autoshard.reshard"(%71) {autoshard.placement = "R,S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %73 = "autoshard.reshard"(%72) {autoshard.placement = "S(1),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %74 = "autoshard.reshard"(%37) {autoshard.placement = "S(1),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %75 = "aten.alias"(%74) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(1),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %76 = "aten.alias"(%75) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(1),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %77 = "aten.tanh_backward"(%73, %76) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(1),R"} : (tensor<10x6xf32>, tensor<10x6xf32>) -> tensor<10x6xf32>
    %78 = "autoshard.reshard"(%77) {autoshard.placement = "R,R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %79 = "autoshard.reshard"(%arg5) {autoshard.placement = "R,S(1)"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %80 = "aten.t"(%79) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.placement = "R,S(0)", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %81 = "aten.t"(%80) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.placement = "R,S(1)", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %82 = "aten.mm"(%78, %81) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.placement = "R,S(1)", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<10x6xf32>, tensor<6x6xf32>) -> tensor<10x6xf32>
    %83 = "autoshard.reshard"(%78) {autoshard.placement = "P(sum),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %84 = "aten.t"(%83) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.placement = "P(sum),R", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<10x6xf32>) -> tensor<6x10xf32>
    %85 = "autoshard.reshard"(%28) {autoshard.placement = "R,R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %86 = "aten.mm"(%84, %85) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.placement = "P(sum),R", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<6x10xf32>, tensor<10x6xf32>) -> tensor<6x6xf32>
    %87 = "autoshard.reshard"(%78) {autoshard.placement = "R,S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %88 = "aten.sum.dim_IntList"(%87) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.placement = "R,P(sum)", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp", dim = [0], keepdim = true} : (tensor<10x6xf32>) -> tensor<1x6xf32>
    %89 = "autoshard.reshard"(%88) {autoshard.placement = "S(1),R"} : (tensor<1x6xf32>) -> tensor<1x6xf32>
    %90 = "aten.view"(%89) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.placement = "S(0),R", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp", size = [6]} : (tensor<1x6xf32>) -> tensor<6xf32>
    %91 = "autoshard.reshard"(%72) {autoshard.placement = "R,S(1)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %92 = "aten.add.Tensor"(%91, %82) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "R,S(1)"} : (tensor<10x6xf32>, tensor<10x6xf32>) -> tensor<10x6xf32>
    %93 = "autoshard.reshard"(%86) {autoshard.placement = "S(0),S(1)"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %94 = "aten.t"(%93) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.placement = "S(1),S(0)", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %95 = "aten.t"(%94) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.placement = "S(0),S(1)", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %96 = "autoshard.reshard"(%92) {autoshard.placement = "S(1),P(sum)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %97 = "autoshard.reshard"(%23) {autoshard.placement = "S(1),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %98 = "aten.alias"(%97) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(1),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %99 = "aten.alias"(%98) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(1),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %100 = "aten.tanh_backward"(%96, %99) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(1),P(sum)"} : (tensor<10x6xf32>, tensor<10x6xf32>) -> tensor<10x6xf32>
    %101 = "autoshard.reshard"(%100) {autoshard.placement = "R,R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %102 = "autoshard.reshard"(%101) {autoshard.placement = "S(0),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %103 = "autoshard.reshard"(%arg3) {autoshard.placement = "R,P(sum)"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %104 = "aten.t"(%103) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.placement = "R,P(sum)", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %105 = "aten.t"(%104) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.placement = "R,P(sum)", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %106 = "aten.mm"(%102, %105) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.placement = "S(0),P(sum)", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<10x6xf32>, tensor<6x6xf32>) -> tensor<10x6xf32>
    %107 = "aten.t"(%101) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.placement = "R,R", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<10x6xf32>) -> tensor<6x10xf32>
    %108 = "autoshard.reshard"(%16) {autoshard.placement = "S(1),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %109 = "aten.mm"(%107, %108) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.placement = "S(1),R", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<6x10xf32>, tensor<10x6xf32>) -> tensor<6x6xf32>
    %110 = "autoshard.reshard"(%101) {autoshard.placement = "S(1),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %111 = "aten.sum.dim_IntList"(%110) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.placement = "S(1),R", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp", dim = [0], keepdim = true} : (tensor<10x6xf32>) -> tensor<1x6xf32>
    %112 = "aten.view"(%111) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.placement = "S(0),R", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp", size = [6]} : (tensor<1x6xf32>) -> tensor<6xf32>
    %113 = "autoshard.reshard"(%106) {autoshard.placement = "S(1),P(sum)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %114 = "aten.add.Tensor"(%96, %113) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(1),P(sum)"} : (tensor<10x6xf32>, tensor<10x6xf32>) -> tensor<10x6xf32>
    %115 = "aten.t"(%109) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.placement = "S(0),R", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %116 = "aten.t"(%115) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.placement = "S(1),R", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %117 = "autoshard.reshard"(%114) {autoshard.placement = "R,R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %118 = "autoshard.reshard"(%117) {autoshard.placement = "S(0),P(sum)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %119 = "autoshard.reshard"(%12) {autoshard.placement = "S(0),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %120 = "aten.alias"(%119) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(0),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %121 = "aten.alias"(%120) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(0),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %122 = "aten.tanh_backward"(%118, %121) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "S(0),P(sum)"} : (tensor<10x6xf32>, tensor<10x6xf32>) -> tensor<10x6xf32>
    %123 = "autoshard.reshard"(%122) {autoshard.placement = "S(1),P(sum)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %124 = "autoshard.reshard"(%123) {autoshard.placement = "R,S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %125 = "autoshard.reshard"(%arg1) {autoshard.placement = "R,R"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %126 = "aten.t"(%125) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.placement = "R,R", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %127 = "aten.t"(%126) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.placement = "R,R", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %128 = "aten.mm"(%124, %127) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.placement = "R,S(0)", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<10x6xf32>, tensor<6x6xf32>) -> tensor<10x6xf32>
    %129 = "autoshard.reshard"(%123) {autoshard.placement = "S(1),R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %130 = "aten.t"(%129) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.placement = "S(0),R", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<10x6xf32>) -> tensor<6x10xf32>
    %131 = "autoshard.reshard"(%5) {autoshard.placement = "R,R"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %132 = "aten.mm"(%130, %131) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.placement = "S(0),R", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<6x10xf32>, tensor<10x6xf32>) -> tensor<6x6xf32>
    %133 = "autoshard.reshard"(%123) {autoshard.placement = "R,S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %134 = "aten.sum.dim_IntList"(%133) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.placement = "R,P(sum)", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp", dim = [0], keepdim = true} : (tensor<10x6xf32>) -> tensor<1x6xf32>
    %135 = "autoshard.reshard"(%134) {autoshard.placement = "S(1),R"} : (tensor<1x6xf32>) -> tensor<1x6xf32>
    %136 = "aten.view"(%135) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.placement = "S(0),R", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp", size = [6]} : (tensor<1x6xf32>) -> tensor<6xf32>
    %137 = "autoshard.reshard"(%117) {autoshard.placement = "R,S(0)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %138 = "aten.add.Tensor"(%137, %128) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "R,S(0)"} : (tensor<10x6xf32>, tensor<10x6xf32>) -> tensor<10x6xf32>
    %139 = "aten.t"(%132) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.placement = "S(1),R", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %140 = "aten.t"(%139) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.placement = "S(0),R", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %141 = "autoshard.reshard"(%138) {autoshard.placement = "P(sum),P(sum)"} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %142 = "aten.embedding_dense_backward"(%141, %arg7) {autoshard.backward, autoshard.class = "torch.nn.modules.sparse.Embedding", autoshard.module = "embed", autoshard.placement = "P(sum),P(sum)", num_weights = 11 : i64, padding_idx = -1 : i64, scale_grad_by_freq = false} : (tensor<10x6xf32>, tensor<10xi64>) -> tensor<11x6xf32>
    %143 = "autoshard.reshard"(%142) {autoshard.placement = "R,R"} : (tensor<11x6xf32>) -> tensor<11x6xf32>
    %144 = "autoshard.reshard"(%67) {autoshard.placement = "R,R"} : (tensor<11x6xf32>) -> tensor<11x6xf32>
    %145 = "aten.t"(%144) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head", autoshard.placement = "R,R"} : (tensor<11x6xf32>) -> tensor<6x11xf32>
    %146 = "aten.t"(%145) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head", autoshard.placement = "R,R"} : (tensor<6x11xf32>) -> tensor<11x6xf32>
    %147 = "aten.add.Tensor"(%143, %146) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.placement = "R,R"} : (tensor<11x6xf32>, tensor<11x6xf32>) -> tensor<11x6xf32>
    %148 = "autoshard.reshard"(%147) {autoshard.placement = "S(0),R"} : (tensor<11x6xf32>) -> tensor<11x6xf32>
    return %52, %148, %140, %136, %116, %112, %95, %90 : tensor<f32>, tensor<11x6xf32>, tensor<6x6xf32>, tensor<6xf32>, tensor<6x6xf32>, tensor<6xf32>, tensor<6x6xf32>, tensor<6xf32>
  }
}
