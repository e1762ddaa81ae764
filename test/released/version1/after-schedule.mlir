module attributes {autoshard.cluster = "<cluster version='1'><device name='a100' efficiency='0.8' launch-us='10'><flops type='int8' tera-per-second='624'/><flops type='float16' tera-per-second='312'/><flops type='bfloat16' tera-per-second='312'/><flops type='float32' tera-per-second='19.5'/><flops type='float64' tera-per-second='19.5'/></device><memory size='80000000000' gb-per-second='2039' efficiency='0.85'/><link gb-per-second='300' efficiency='0.76' latency-us='8' switch-reduces='false'/><pcie gb-per-second='31.5'/><network cards='8' gb-per-second='25' efficiency='0.97' latency-us='25'/><nodes devices='8'/></cluster>", autoshard.memory_limit = 1048576 : i64, autoshard.mesh = "dp=2,tp=2", autoshard.rules = [{file = "tanh.rules", text = "version 1\0Aaten::tanh = r _ -> r _\0A"}], autoshard.version = 1 : i64} {
  func.func @main(%arg0: tensor<?x6xf32> {autoshard.name = "embed.weight", autoshard.optimizer = "adamw", autoshard.placement = "S(0),R", autoshard.role = "parameter", autoshard.tied = ["head.weight"], autoshard.whole = tensor<11x6xf32>}, %arg1: tensor<3x6xf32> {autoshard.name = "layers.0.weight", autoshard.optimizer = "adamw", autoshard.placement = "S(0),R", autoshard.role = "parameter", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp", autoshard.unit = "layers.0", autoshard.whole = tensor<6x6xf32>}, %arg2: tensor<3xf32> {autoshard.name = "layers.0.bias", autoshard.optimizer = "adamw", autoshard.placement = "S(0),R", autoshard.role = "parameter", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp", autoshard.unit = "layers.0", autoshard.whole = tensor<6xf32>}, %arg3: tensor<6x3xf32> {autoshard.name = "layers.1.weight", autoshard.optimizer = "adamw", autoshard.placement = "S(1),R", autoshard.role = "parameter", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp", autoshard.unit = "layers.1", autoshard.whole = tensor<6x6xf32>}, %arg4: tensor<3xf32> {autoshard.name = "layers.1.bias", autoshard.optimizer = "adamw", autoshard.placement = "S(0),R", autoshard.role = "parameter", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp", autoshard.unit = "layers.1", autoshard.whole = tensor<6xf32>}, %arg5: tensor<3x3xf32> {autoshard.name = "layers.2.weight", autoshard.optimizer = "adamw", autoshard.placement = "S(0),S(1)", autoshard.role = "parameter", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp", autoshard.unit = "layers.2", autoshard.whole = tensor<6x6xf32>}, %arg6: tensor<3xf32> {autoshard.name = "layers.2.bias", autoshard.optimizer = "adamw", autoshard.placement = "S(0),R", autoshard.role = "parameter", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp", autoshard.unit = "layers.2", autoshard.whole = tensor<6xf32>}, %arg7: tensor<10xi64> {autoshard.input = 0 : i64, autoshard.name = "ids", autoshard.placement = "R,R", autoshard.role = "input", autoshard.whole = tensor<10xi64>}, %arg8: tensor<5xi64> {autoshard.input = 1 : i64, autoshard.name = "labels", autoshard.placement = "R,S(0)", autoshard.role = "input", autoshard.whole = tensor<10xi64>}) -> (tensor<f32> {autoshard.output = 0 : i64, autoshard.placement = "R,R", autoshard.role = "loss", autoshard.whole = tensor<f32>}, tensor<?x6xf32> {autoshard.of = 0 : i64, autoshard.output = 1 : i64, autoshard.placement = "S(0),R", autoshard.role = "gradient", autoshard.whole = tensor<11x6xf32>}, tensor<3x6xf32> {autoshard.of = 1 : i64, autoshard.output = 2 : i64, autoshard.placement = "S(0),R", autoshard.role = "gradient", autoshard.whole = tensor<6x6xf32>}, tensor<3xf32> {autoshard.of = 2 : i64, autoshard.output = 3 : i64, autoshard.placement = "S(0),R", autoshard.role = "gradient", autoshard.whole = tensor<6xf32>}, tensor<6x3xf32> {autoshard.of = 3 : i64, autoshard.output = 4 : i64, autoshard.placement = "S(1),R", autoshard.role = "gradient", autoshard.whole = tensor<6x6xf32>}, tensor<3xf32> {autoshard.of = 4 : i64, autoshard.output = 5 : i64, autoshard.placement = "S(0),R", autoshard.role = "gradient", autoshard.whole = tensor<6xf32>}, tensor<3x3xf32> {autoshard.of = 5 : i64, autoshard.output = 6 : i64, autoshard.placement = "S(0),S(1)", autoshard.role = "gradient", autoshard.whole = tensor<6x6xf32>}, tensor<3xf32> {autoshard.of = 6 : i64, autoshard.output = 7 : i64, autoshard.placement = "S(0),R", autoshard.role = "gradient", autoshard.whole = tensor<6xf32>}) attributes {autoshard.axis_uses = [{data = 1.700000e-01 : f64, gathered = 1.000000e+00 : f64, replicated = 8.300000e-01 : f64}, {data = 1.700000e-01 : f64, replicated = 3.400000e-01 : f64, tensor = 4.900000e-01 : f64}], autoshard.bound_seconds = 4.145000e-09 : f64, autoshard.cost_seconds = 0.001658062829 : f64, autoshard.data_parallel = {cost_seconds = 3.2001232000000002E-4 : f64, fits = true, peak_bytes = 4084 : i64}, autoshard.fsdp = {cost_seconds = 4.9401798699999998E-4 : f64, fits = true, peak_bytes = 2500 : i64}, autoshard.modules = [["", "model.Tied"], ["embed", "torch.nn.modules.sparse.Embedding"], ["layers", "torch.nn.modules.container.ModuleList"], ["layers.0", "torch.nn.modules.linear.Linear"], ["layers.1", "torch.nn.modules.linear.Linear"], ["layers.2", "torch.nn.modules.linear.Linear"], ["head", "torch.nn.modules.linear.Linear"]], autoshard.peak_seconds = 6.2082051282051252E-10 : f64, autoshard.per_rank, autoshard.scheduled} {
    %0 = "autoshard.all_gather"(%arg2) {autoshard.bucket = 0 : i64, axis = "dp", from = "S(0),R", to = "R,R", whole = tensor<6xf32>} : (tensor<3xf32>) -> tensor<6xf32>
    %1 = "autoshard.all_gather"(%arg1) {autoshard.bucket = 0 : i64, axis = "dp", from = "S(0),R", to = "R,R", whole = tensor<6x6xf32>} : (tensor<3x6xf32>) -> tensor<6x6xf32>
    %2 = "autoshard.all_gather"(%arg0) {axis = "dp", from = "S(0),R", to = "R,R", whole = tensor<11x6xf32>} : (tensor<?x6xf32>) -> tensor<11x6xf32>
    %3 = "autoshard.slice"(%2) {axis = "tp", from = "R,R", to = "R,S(0)", whole = tensor<11x6xf32>} : (tensor<11x6xf32>) -> tensor<?x6xf32>
    %4 = "autoshard.partial"(%3) {axis = "dp", from = "R,S(0)", to = "P(sum),S(0)", whole = tensor<11x6xf32>} : (tensor<?x6xf32>) -> tensor<?x6xf32>
    %5 = "autoshard.all_to_all"(%4) {autoshard.bucket = 1 : i64, axis = "tp", from = "P(sum),S(0)", to = "P(sum),S(1)", whole = tensor<11x6xf32>} : (tensor<?x6xf32>) -> tensor<11x3xf32>
    %6 = "autoshard.all_reduce"(%4) {axis = "dp", from = "P(sum),S(0)", to = "R,S(0)", whole = tensor<11x6xf32>} : (tensor<?x6xf32>) -> tensor<?x6xf32>
    %7 = "autoshard.all_gather"(%6) {axis = "tp", from = "R,S(0)", to = "R,R", whole = tensor<11x6xf32>} : (tensor<?x6xf32>) -> tensor<11x6xf32>
    %8 = "autoshard.partial"(%7) {axis = "tp", from = "R,R", to = "R,P(sum)", whole = tensor<11x6xf32>} : (tensor<11x6xf32>) -> tensor<11x6xf32>
    %9 = "autoshard.slice"(%arg7) {axis = "dp", from = "R,R", to = "S(0),R", whole = tensor<10xi64>} : (tensor<10xi64>) -> tensor<5xi64>
    %10 = "aten.embedding"(%8, %9) {autoshard.class = "torch.nn.modules.sparse.Embedding", autoshard.module = "embed", autoshard.seconds = 9.2317456654069186E-11 : f64} : (tensor<11x6xf32>, tensor<5xi64>) -> tensor<5x6xf32>
    %11 = "autoshard.wait"(%0) : (tensor<6xf32>) -> tensor<6xf32>
    %12 = "autoshard.wait"(%1) : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %13 = "autoshard.all_gather"(%arg4) {autoshard.bucket = 2 : i64, axis = "dp", from = "S(0),R", to = "R,R", whole = tensor<6xf32>} : (tensor<3xf32>) -> tensor<6xf32>
    %14 = "autoshard.all_gather"(%arg3) {autoshard.bucket = 2 : i64, axis = "dp", from = "S(1),R", to = "R,R", whole = tensor<6x6xf32>} : (tensor<6x3xf32>) -> tensor<6x6xf32>
    %15 = "autoshard.all_reduce"(%10) {axis = "tp", from = "S(0),P(sum)", to = "S(0),R", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<5x6xf32>
    %16 = "autoshard.all_gather"(%15) {axis = "dp", from = "S(0),R", to = "R,R", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<10x6xf32>
    %17 = "autoshard.partial"(%16) {axis = "dp", from = "R,R", to = "P(sum),R", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %18 = "aten.t"(%12) {autoshard.aliases, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %19 = "autoshard.partial"(%11) {axis = "dp", from = "R,R", to = "P(sum),R", whole = tensor<6xf32>} : (tensor<6xf32>) -> tensor<6xf32>
    %20 = "aten.addmm"(%19, %17, %18) {autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.scope = "layers.0", autoshard.seconds = 4.0158093644520101E-10 : f64, autoshard.tag = "fully_shard@dp"} : (tensor<6xf32>, tensor<10x6xf32>, tensor<6x6xf32>) -> tensor<10x6xf32>
    %21 = "autoshard.slice"(%20) {axis = "tp", from = "P(sum),R", to = "P(sum),S(0)", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<5x6xf32>
    %22 = "autoshard.all_reduce"(%21) {axis = "dp", from = "P(sum),S(0)", to = "R,S(0)", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<5x6xf32>
    %23 = "aten.tanh"(%22) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 1.3847618498110379E-10 : f64} : (tensor<5x6xf32>) -> tensor<5x6xf32>
    %24 = "autoshard.all_gather"(%23) {axis = "tp", from = "R,S(0)", to = "R,R", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<10x6xf32>
    %25 = "autoshard.slice"(%24) {axis = "dp,tp", from = "R,R", to = "S(0),S(0)", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<?x6xf32>
    %26 = "autoshard.all_gather"(%25) {axis = "tp", from = "S(0),S(0)", to = "S(0),R", whole = tensor<10x6xf32>} : (tensor<?x6xf32>) -> tensor<5x6xf32>
    %27 = "aten.add.Tensor"(%15, %26) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 2.0771427747165568E-10 : f64} : (tensor<5x6xf32>, tensor<5x6xf32>) -> tensor<5x6xf32>
    %28 = "autoshard.wait"(%13) : (tensor<6xf32>) -> tensor<6xf32>
    %29 = "autoshard.wait"(%14) : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %30 = "autoshard.all_gather"(%arg6) {autoshard.bucket = 3 : i64, axis = "dp", from = "S(0),R", to = "R,R", whole = tensor<6xf32>} : (tensor<3xf32>) -> tensor<6xf32>
    %31 = "autoshard.all_gather"(%arg5) {autoshard.bucket = 3 : i64, axis = "dp", from = "S(0),S(1)", to = "R,S(1)", whole = tensor<6x6xf32>} : (tensor<3x3xf32>) -> tensor<6x3xf32>
    %32 = "autoshard.all_gather"(%27) {axis = "dp", from = "S(0),R", to = "R,R", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<10x6xf32>
    %33 = "autoshard.partial"(%32) {axis = "dp,tp", from = "R,R", to = "P(sum),P(sum)", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %34 = "autoshard.reduce_scatter"(%33) {axis = "dp", from = "P(sum),P(sum)", to = "S(1),P(sum)", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x3xf32>
    %35 = "autoshard.reduce_scatter"(%34) {axis = "tp", from = "S(1),P(sum)", to = "S(1),S(0)", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<5x3xf32>
    %36 = "autoshard.reduce_scatter"(%34) {autoshard.bucket = 4 : i64, axis = "tp", from = "S(1),P(sum)", to = "S(1),S(0)", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<5x3xf32>
    %37 = "autoshard.all_gather"(%35) {axis = "dp", from = "S(1),S(0)", to = "R,S(0)", whole = tensor<10x6xf32>} : (tensor<5x3xf32>) -> tensor<5x6xf32>
    %38 = "autoshard.partial"(%37) {axis = "dp", from = "R,S(0)", to = "P(sum),S(0)", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<5x6xf32>
    %39 = "aten.t"(%29) {autoshard.aliases, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %40 = "autoshard.partial"(%28) {axis = "dp", from = "R,R", to = "P(sum),R", whole = tensor<6xf32>} : (tensor<6xf32>) -> tensor<6xf32>
    %41 = "aten.addmm"(%40, %38, %39) {autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.scope = "layers.1", autoshard.seconds = 2.6310475146409719E-10 : f64, autoshard.tag = "fully_shard@dp"} : (tensor<6xf32>, tensor<5x6xf32>, tensor<6x6xf32>) -> tensor<5x6xf32>
    %42 = "autoshard.all_reduce"(%41) {axis = "dp", from = "P(sum),S(0)", to = "R,S(0)", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<5x6xf32>
    %43 = "aten.tanh"(%42) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 1.3847618498110379E-10 : f64} : (tensor<5x6xf32>) -> tensor<5x6xf32>
    %44 = "autoshard.wait"(%36) : (tensor<5x3xf32>) -> tensor<5x3xf32>
    %45 = "autoshard.all_gather"(%44) {axis = "dp", from = "S(1),S(0)", to = "R,S(0)", whole = tensor<10x6xf32>} : (tensor<5x3xf32>) -> tensor<5x6xf32>
    %46 = "autoshard.partial"(%45) {axis = "dp", from = "R,S(0)", to = "P(sum),S(0)", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<5x6xf32>
    %47 = "autoshard.partial"(%43) {axis = "dp", from = "R,S(0)", to = "P(sum),S(0)", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<5x6xf32>
    %48 = "aten.add.Tensor"(%46, %47) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 2.0771427747165568E-10 : f64} : (tensor<5x6xf32>, tensor<5x6xf32>) -> tensor<5x6xf32>
    %49 = "autoshard.wait"(%30) : (tensor<6xf32>) -> tensor<6xf32>
    %50 = "autoshard.wait"(%31) : (tensor<6x3xf32>) -> tensor<6x3xf32>
    %51 = "autoshard.all_gather"(%arg5) {autoshard.bucket = 5 : i64, axis = "dp", from = "S(0),S(1)", to = "R,S(1)", whole = tensor<6x6xf32>} : (tensor<3x3xf32>) -> tensor<6x3xf32>
    %52 = "autoshard.all_to_all"(%48) {axis = "tp", from = "P(sum),S(0)", to = "P(sum),S(1)", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<10x3xf32>
    %53 = "autoshard.all_reduce"(%52) {axis = "dp", from = "P(sum),S(1)", to = "R,S(1)", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %54 = "autoshard.all_gather"(%53) {axis = "tp", from = "R,S(1)", to = "R,R", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x6xf32>
    %55 = "autoshard.slice"(%54) {axis = "dp", from = "R,R", to = "S(1),R", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x3xf32>
    %56 = "autoshard.partial"(%55) {axis = "tp", from = "S(1),R", to = "S(1),P(sum)", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %57 = "autoshard.all_gather"(%56) {axis = "dp", from = "S(1),P(sum)", to = "R,P(sum)", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x6xf32>
    %58 = "autoshard.all_gather"(%56) {autoshard.bucket = 6 : i64, axis = "dp", from = "S(1),P(sum)", to = "R,P(sum)", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x6xf32>
    %59 = "autoshard.reduce_scatter"(%57) {axis = "tp", from = "R,P(sum)", to = "R,S(1)", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x3xf32>
    %60 = "autoshard.partial"(%59) {axis = "dp", from = "R,S(1)", to = "P(sum),S(1)", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %61 = "aten.t"(%50) {autoshard.aliases, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<6x3xf32>) -> tensor<3x6xf32>
    %62 = "autoshard.partial"(%49) {axis = "dp,tp", from = "R,R", to = "P(sum),P(sum)", whole = tensor<6xf32>} : (tensor<6xf32>) -> tensor<6xf32>
    %63 = "aten.addmm"(%62, %60, %61) {autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.scope = "layers.2", autoshard.seconds = 2.9079998846031798E-10 : f64, autoshard.tag = "fully_shard@dp"} : (tensor<6xf32>, tensor<10x3xf32>, tensor<3x6xf32>) -> tensor<10x6xf32>
    %64 = "autoshard.reduce_scatter"(%63) {axis = "dp,tp", from = "P(sum),P(sum)", to = "S(0),S(0)", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<?x6xf32>
    %65 = "aten.tanh"(%64) {autoshard.class = "model.Tied", autoshard.largest_bytes = array<i64: 72>, autoshard.module = "", autoshard.seconds = 8.3085710988662268E-11 : f64} : (tensor<?x6xf32>) -> tensor<?x6xf32>
    %66 = "autoshard.wait"(%58) : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %67 = "autoshard.all_gather"(%65) {axis = "dp,tp", from = "S(0),S(0)", to = "R,R", whole = tensor<10x6xf32>} : (tensor<?x6xf32>) -> tensor<10x6xf32>
    %68 = "autoshard.partial"(%67) {axis = "tp", from = "R,R", to = "R,P(sum)", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %69 = "aten.add.Tensor"(%66, %68) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 4.1542855494331135E-10 : f64} : (tensor<10x6xf32>, tensor<10x6xf32>) -> tensor<10x6xf32>
    %70 = "autoshard.slice"(%69) {axis = "dp", from = "R,P(sum)", to = "S(1),P(sum)", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x3xf32>
    %71 = "autoshard.all_gather"(%70) {axis = "dp", from = "S(1),P(sum)", to = "R,P(sum)", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x6xf32>
    %72 = "autoshard.reduce_scatter"(%71) {axis = "tp", from = "R,P(sum)", to = "R,S(1)", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x3xf32>
    %73 = "autoshard.partial"(%72) {axis = "dp", from = "R,S(1)", to = "P(sum),S(1)", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %74 = "autoshard.wait"(%5) : (tensor<11x3xf32>) -> tensor<11x3xf32>
    %75 = "autoshard.all_reduce"(%74) {axis = "dp", from = "P(sum),S(1)", to = "R,S(1)", whole = tensor<11x6xf32>} : (tensor<11x3xf32>) -> tensor<11x3xf32>
    %76 = "aten.t"(%75) {autoshard.aliases, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head"} : (tensor<11x3xf32>) -> tensor<3x11xf32>
    %77 = "aten.mm"(%73, %76) {autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head", autoshard.seconds = 3.9927300002884925E-10 : f64} : (tensor<10x3xf32>, tensor<3x11xf32>) -> tensor<10x11xf32>
    %78 = "autoshard.reduce_scatter"(%77) {axis = "dp,tp", from = "P(sum),P(sum)", to = "S(1),S(0)", whole = tensor<10x11xf32>} : (tensor<10x11xf32>) -> tensor<5x?xf32>
    %79 = "aten.local.line_max"(%78) {autoshard.class = "model.Tied", autoshard.largest_bytes = array<i64: 20>, autoshard.module = "", autoshard.seconds = 3.6926982661627675E-10 : f64, dims = [1]} : (tensor<5x?xf32>) -> tensor<5x1xf32>
    %80 = "autoshard.all_reduce"(%79) {axis = "dp", from = "P(max),S(0)", to = "R,S(0)", whole = tensor<10x1xf32>} : (tensor<5x1xf32>) -> tensor<5x1xf32>
    %81 = "aten.local.line_exp_sum"(%78, %80) {autoshard.class = "model.Tied", autoshard.largest_bytes = array<i64: 20>, autoshard.module = "", autoshard.scratch_bytes = 120 : i64, dims = [1], peak = 1 : index} : (tensor<5x?xf32>, tensor<5x1xf32>) -> tensor<5x1xf32>
    %82 = "autoshard.all_gather"(%arg8) {autoshard.bucket = 7 : i64, axis = "tp", from = "R,S(0)", to = "R,R", whole = tensor<10xi64>} : (tensor<5xi64>) -> tensor<10xi64>
    %83 = "autoshard.all_reduce"(%81) {axis = "dp", from = "P(sum),S(0)", to = "R,S(0)", whole = tensor<10x1xf32>} : (tensor<5x1xf32>) -> tensor<5x1xf32>
    %84 = "aten.local.log_softmax_part"(%78, %80, %83) {autoshard.class = "model.Tied", autoshard.largest_bytes = array<i64: 120>, autoshard.module = "", dtype = f32, peak = 1 : index, total = 2 : index} : (tensor<5x?xf32>, tensor<5x1xf32>, tensor<5x1xf32>) -> tensor<5x?xf32>
    %85 = "autoshard.all_gather"(%84) {axis = "dp,tp", from = "S(1),S(0)", to = "R,R", whole = tensor<10x11xf32>} : (tensor<5x?xf32>) -> tensor<10x11xf32>
    %86 = "autoshard.slice"(%85) {axis = "dp,tp", from = "R,R", to = "S(0),S(0)", whole = tensor<10x11xf32>} : (tensor<10x11xf32>) -> tensor<?x11xf32>
    %87 = "autoshard.wait"(%82) : (tensor<10xi64>) -> tensor<10xi64>
    %88 = "autoshard.slice"(%87) {axis = "dp,tp", from = "R,R", to = "S(0),S(0)", whole = tensor<10xi64>} : (tensor<10xi64>) -> tensor<?xi64>
    %89:2 = "aten.nll_loss_forward"(%86, %88) {autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 2.7695236996220759E-11 : f64, ignore_index = -100 : i64, reduction = 2 : i64, weight} : (tensor<?x11xf32>, tensor<?xi64>) -> (tensor<f32>, tensor<f32>)
    %90 = "autoshard.slice"(%85) {axis = "tp", from = "R,R", to = "R,S(0)", whole = tensor<10x11xf32>} : (tensor<10x11xf32>) -> tensor<5x11xf32>
    %91 = "autoshard.all_gather"(%90) {autoshard.bucket = 8 : i64, axis = "tp", from = "R,S(0)", to = "R,R", whole = tensor<10x11xf32>} : (tensor<5x11xf32>) -> tensor<10x11xf32>
    %92 = "autoshard.all_reduce"(%89#1) {axis = "dp,tp", from = "P(sum),P(sum)", to = "R,R", whole = tensor<f32>} : (tensor<f32>) -> tensor<f32>
    %93 = "aten.div.Tensor"(%89#0, %92) {autoshard.class = "model.Tied", autoshard.module = ""} : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %94 = "autoshard.all_reduce"(%93) {autoshard.bucket = 9 : i64, axis = "dp,tp", from = "P(sum),P(sum)", to = "R,R", whole = tensor<f32>} : (tensor<f32>) -> tensor<f32>
    %95 = "aten.ones"() {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 2.3079364163517297E-12 : f64, device = @device, dtype = f32, size = []} : () -> tensor<f32>
    %96 = "autoshard.wait"(%91) : (tensor<10x11xf32>) -> tensor<10x11xf32>
    %97 = "autoshard.slice"(%96) {axis = "dp", from = "R,R", to = "S(0),R", whole = tensor<10x11xf32>} : (tensor<10x11xf32>) -> tensor<5x11xf32>
    %98 = "autoshard.slice"(%87) {axis = "dp", from = "R,R", to = "S(0),R", whole = tensor<10xi64>} : (tensor<10xi64>) -> tensor<5xi64>
    %99 = "aten.nll_loss_backward"(%95, %97, %98, %92) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 1.546317398955659E-10 : f64, ignore_index = -100 : i64, reduction = 1 : i64, total_weight = 3 : index, weight} : (tensor<f32>, tensor<5x11xf32>, tensor<5xi64>, tensor<f32>) -> tensor<5x11xf32>
    %100 = "autoshard.wait"(%94) : (tensor<f32>) -> tensor<f32>
    %101 = "autoshard.partial"(%99) {axis = "tp", from = "S(0),R", to = "S(0),P(sum)", whole = tensor<10x11xf32>} : (tensor<5x11xf32>) -> tensor<5x11xf32>
    %102 = "autoshard.all_gather"(%90) {axis = "tp", from = "R,S(0)", to = "R,R", whole = tensor<10x11xf32>} : (tensor<5x11xf32>) -> tensor<10x11xf32>
    %103 = "autoshard.slice"(%102) {axis = "dp", from = "R,R", to = "S(0),R", whole = tensor<10x11xf32>} : (tensor<10x11xf32>) -> tensor<5x11xf32>
    %104 = "aten.alias"(%103) {autoshard.aliases, autoshard.backward, autoshard.class = "model.Tied", autoshard.module = ""} : (tensor<5x11xf32>) -> tensor<5x11xf32>
    %105 = "aten.alias"(%104) {autoshard.aliases, autoshard.backward, autoshard.class = "model.Tied", autoshard.module = ""} : (tensor<5x11xf32>) -> tensor<5x11xf32>
    %106 = "aten._log_softmax_backward_data"(%101, %105) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 3.8080950869803544E-10 : f64, dim = 1 : i64, input_dtype = f32} : (tensor<5x11xf32>, tensor<5x11xf32>) -> tensor<5x11xf32>
    %107 = "autoshard.reduce_scatter"(%106) {axis = "tp", from = "S(0),P(sum)", to = "S(0),S(1)", whole = tensor<10x11xf32>} : (tensor<5x11xf32>) -> tensor<5x?xf32>
    %108 = "autoshard.all_to_all"(%107) {axis = "dp,tp", from = "S(0),S(1)", to = "S(1),S(1)", whole = tensor<10x11xf32>} : (tensor<5x?xf32>) -> tensor<10x?xf32>
    %109 = "aten.t"(%108) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head"} : (tensor<10x?xf32>) -> tensor<?x10xf32>
    %110 = "autoshard.all_to_all"(%107) {autoshard.bucket = 10 : i64, axis = "dp,tp", from = "S(0),S(1)", to = "S(1),S(0)", whole = tensor<10x11xf32>} : (tensor<5x?xf32>) -> tensor<5x?xf32>
    %111 = "autoshard.all_reduce"(%70) {axis = "tp", from = "S(1),P(sum)", to = "S(1),R", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %112 = "autoshard.all_gather"(%111) {axis = "dp", from = "S(1),R", to = "R,R", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x6xf32>
    %113 = "aten.mm"(%109, %112) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.largest_bytes = array<i64: 72>, autoshard.module = "head", autoshard.seconds = 2.4925713296598684E-10 : f64} : (tensor<?x10xf32>, tensor<10x6xf32>) -> tensor<?x6xf32>
    %114 = "autoshard.wait"(%110) : (tensor<5x?xf32>) -> tensor<5x?xf32>
    %115 = "aten.t"(%arg0) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head"} : (tensor<?x6xf32>) -> tensor<6x?xf32>
    %116 = "aten.t"(%115) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head"} : (tensor<6x?xf32>) -> tensor<?x6xf32>
    %117 = "aten.mm"(%114, %116) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head", autoshard.seconds = 2.2156189596976607E-10 : f64} : (tensor<5x?xf32>, tensor<?x6xf32>) -> tensor<5x6xf32>
    %118 = "autoshard.all_reduce"(%117) {axis = "dp", from = "P(sum),S(0)", to = "R,S(0)", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<5x6xf32>
    %119 = "autoshard.slice"(%118) {axis = "dp", from = "R,S(0)", to = "S(1),S(0)", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<5x3xf32>
    %120 = "autoshard.all_gather"(%53) {autoshard.bucket = 11 : i64, axis = "tp", from = "R,S(1)", to = "R,R", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x6xf32>
    %121 = "autoshard.all_gather"(%119) {axis = "tp", from = "S(1),S(0)", to = "S(1),R", whole = tensor<10x6xf32>} : (tensor<5x3xf32>) -> tensor<10x3xf32>
    %122 = "autoshard.slice"(%67) {axis = "dp", from = "R,R", to = "S(1),R", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x3xf32>
    %123 = "aten.alias"(%122) {autoshard.aliases, autoshard.backward, autoshard.class = "model.Tied", autoshard.module = ""} : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %124 = "aten.alias"(%123) {autoshard.aliases, autoshard.backward, autoshard.class = "model.Tied", autoshard.module = ""} : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %125 = "aten.tanh_backward"(%121, %124) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 2.0771427747165568E-10 : f64} : (tensor<10x3xf32>, tensor<10x3xf32>) -> tensor<10x3xf32>
    %126 = "autoshard.all_to_all"(%118) {autoshard.bucket = 12 : i64, axis = "tp", from = "R,S(0)", to = "R,S(1)", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<10x3xf32>
    %127 = "autoshard.all_gather"(%125) {axis = "dp", from = "S(1),R", to = "R,R", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x6xf32>
    %128 = "autoshard.wait"(%51) : (tensor<6x3xf32>) -> tensor<6x3xf32>
    %129 = "autoshard.partial"(%arg3) {axis = "tp", from = "S(1),R", to = "S(1),P(sum)", whole = tensor<6x6xf32>} : (tensor<6x3xf32>) -> tensor<6x3xf32>
    %130 = "autoshard.all_gather"(%129) {autoshard.bucket = 13 : i64, axis = "dp", from = "S(1),P(sum)", to = "R,P(sum)", whole = tensor<6x6xf32>} : (tensor<6x3xf32>) -> tensor<6x6xf32>
    %131 = "aten.t"(%128) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<6x3xf32>) -> tensor<3x6xf32>
    %132 = "aten.t"(%131) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<3x6xf32>) -> tensor<6x3xf32>
    %133 = "aten.mm"(%127, %132) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.scope = "layers.2", autoshard.seconds = 2.4925713296598684E-10 : f64, autoshard.tag = "fully_shard@dp"} : (tensor<10x6xf32>, tensor<6x3xf32>) -> tensor<10x3xf32>
    %134 = "autoshard.partial"(%127) {axis = "dp", from = "R,R", to = "P(sum),R", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %135 = "aten.t"(%134) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<10x6xf32>) -> tensor<6x10xf32>
    %136 = "autoshard.wait"(%120) : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %137 = "aten.mm"(%135, %136) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.scope = "layers.2", autoshard.seconds = 3.6003808095086987E-10 : f64, autoshard.tag = "fully_shard@dp"} : (tensor<6x10xf32>, tensor<10x6xf32>) -> tensor<6x6xf32>
    %138 = "autoshard.slice"(%137) {axis = "tp", from = "P(sum),R", to = "P(sum),S(1)", whole = tensor<6x6xf32>} : (tensor<6x6xf32>) -> tensor<6x3xf32>
    %139 = "autoshard.reduce_scatter"(%138) {autoshard.bucket = 14 : i64, axis = "dp", from = "P(sum),S(1)", to = "S(0),S(1)", whole = tensor<6x6xf32>} : (tensor<6x3xf32>) -> tensor<3x3xf32>
    %140 = "autoshard.slice"(%127) {axis = "tp", from = "R,R", to = "R,S(0)", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<5x6xf32>
    %141 = "aten.sum.dim_IntList"(%140) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.scope = "layers.2", autoshard.seconds = 8.3085710988662268E-11 : f64, autoshard.tag = "fully_shard@dp", dim = [0], keepdim = true} : (tensor<5x6xf32>) -> tensor<1x6xf32>
    %142 = "autoshard.slice"(%141) {axis = "dp", from = "R,P(sum)", to = "S(1),P(sum)", whole = tensor<1x6xf32>} : (tensor<1x6xf32>) -> tensor<1x3xf32>
    %143 = "autoshard.wait"(%126) : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %144 = "autoshard.slice"(%43) {axis = "dp", from = "R,S(0)", to = "S(1),S(0)", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<5x3xf32>
    %145 = "autoshard.all_gather"(%144) {autoshard.bucket = 15 : i64, axis = "tp", from = "S(1),S(0)", to = "S(1),R", whole = tensor<10x6xf32>} : (tensor<5x3xf32>) -> tensor<10x3xf32>
    %146 = "aten.add.Tensor"(%143, %133) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 2.0771427747165568E-10 : f64} : (tensor<10x3xf32>, tensor<10x3xf32>) -> tensor<10x3xf32>
    %147 = "autoshard.all_gather"(%146) {axis = "tp", from = "R,S(1)", to = "R,R", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x6xf32>
    %148 = "autoshard.slice"(%147) {axis = "dp", from = "R,R", to = "S(1),R", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x3xf32>
    %149 = "autoshard.partial"(%148) {axis = "tp", from = "S(1),R", to = "S(1),P(sum)", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %150 = "autoshard.wait"(%145) : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %151 = "aten.alias"(%150) {autoshard.aliases, autoshard.backward, autoshard.class = "model.Tied", autoshard.module = ""} : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %152 = "aten.alias"(%151) {autoshard.aliases, autoshard.backward, autoshard.class = "model.Tied", autoshard.module = ""} : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %153 = "aten.tanh_backward"(%149, %152) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 2.0771427747165568E-10 : f64} : (tensor<10x3xf32>, tensor<10x3xf32>) -> tensor<10x3xf32>
    %154 = "autoshard.all_reduce"(%33) {autoshard.bucket = 16 : i64, axis = "dp,tp", from = "P(sum),P(sum)", to = "R,R", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %155 = "autoshard.all_reduce"(%153) {axis = "tp", from = "S(1),P(sum)", to = "S(1),R", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %156 = "autoshard.all_gather"(%155) {axis = "dp", from = "S(1),R", to = "R,R", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x6xf32>
    %157 = "autoshard.slice"(%156) {axis = "dp", from = "R,R", to = "S(0),R", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<5x6xf32>
    %158 = "autoshard.wait"(%130) : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %159 = "autoshard.all_gather"(%arg1) {autoshard.bucket = 17 : i64, axis = "dp", from = "S(0),R", to = "R,R", whole = tensor<6x6xf32>} : (tensor<3x6xf32>) -> tensor<6x6xf32>
    %160 = "aten.t"(%158) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %161 = "aten.t"(%160) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %162 = "aten.mm"(%157, %161) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.scope = "layers.1", autoshard.seconds = 2.2156189596976607E-10 : f64, autoshard.tag = "fully_shard@dp"} : (tensor<5x6xf32>, tensor<6x6xf32>) -> tensor<5x6xf32>
    %163 = "autoshard.all_to_all"(%162) {autoshard.bucket = 18 : i64, axis = "dp", from = "S(0),P(sum)", to = "S(1),P(sum)", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<10x3xf32>
    %164 = "aten.t"(%156) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<10x6xf32>) -> tensor<6x10xf32>
    %165 = "autoshard.wait"(%154) : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %166 = "autoshard.slice"(%165) {axis = "dp", from = "R,R", to = "S(1),R", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x3xf32>
    %167 = "aten.mm"(%164, %166) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.scope = "layers.1", autoshard.seconds = 2.4925713296598684E-10 : f64, autoshard.tag = "fully_shard@dp"} : (tensor<6x10xf32>, tensor<10x3xf32>) -> tensor<6x3xf32>
    %168 = "autoshard.slice"(%156) {axis = "dp", from = "R,R", to = "S(1),R", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x3xf32>
    %169 = "aten.sum.dim_IntList"(%168) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.scope = "layers.1", autoshard.seconds = 7.6161901739607082E-11 : f64, autoshard.tag = "fully_shard@dp", dim = [0], keepdim = true} : (tensor<10x3xf32>) -> tensor<1x3xf32>
    %170 = "aten.reshape"(%169) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp", shape = [3]} : (tensor<1x3xf32>) -> tensor<3xf32>
    %171 = "autoshard.wait"(%163) : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %172 = "aten.add.Tensor"(%149, %171) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 2.0771427747165568E-10 : f64} : (tensor<10x3xf32>, tensor<10x3xf32>) -> tensor<10x3xf32>
    %173 = "aten.t"(%167) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<6x3xf32>) -> tensor<3x6xf32>
    %174 = "aten.t"(%173) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.1", autoshard.scope = "layers.1", autoshard.tag = "fully_shard@dp"} : (tensor<3x6xf32>) -> tensor<6x3xf32>
    %175 = "autoshard.all_reduce"(%172) {axis = "tp", from = "S(1),P(sum)", to = "S(1),R", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %176 = "autoshard.all_gather"(%175) {axis = "dp", from = "S(1),R", to = "R,R", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x6xf32>
    %177 = "autoshard.slice"(%176) {axis = "dp", from = "R,R", to = "S(0),R", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<5x6xf32>
    %178 = "autoshard.partial"(%177) {axis = "tp", from = "S(0),R", to = "S(0),P(sum)", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<5x6xf32>
    %179 = "autoshard.all_gather"(%25) {axis = "tp", from = "S(0),S(0)", to = "S(0),R", whole = tensor<10x6xf32>} : (tensor<?x6xf32>) -> tensor<5x6xf32>
    %180 = "aten.alias"(%179) {autoshard.aliases, autoshard.backward, autoshard.class = "model.Tied", autoshard.module = ""} : (tensor<5x6xf32>) -> tensor<5x6xf32>
    %181 = "aten.alias"(%180) {autoshard.aliases, autoshard.backward, autoshard.class = "model.Tied", autoshard.module = ""} : (tensor<5x6xf32>) -> tensor<5x6xf32>
    %182 = "aten.tanh_backward"(%178, %181) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 2.0771427747165568E-10 : f64} : (tensor<5x6xf32>, tensor<5x6xf32>) -> tensor<5x6xf32>
    %183 = "autoshard.all_to_all"(%182) {axis = "dp", from = "S(0),P(sum)", to = "S(1),P(sum)", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<10x3xf32>
    %184 = "autoshard.all_reduce"(%183) {autoshard.bucket = 19 : i64, axis = "tp", from = "S(1),P(sum)", to = "S(1),R", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %185 = "autoshard.reduce_scatter"(%183) {axis = "tp", from = "S(1),P(sum)", to = "S(1),S(0)", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<5x3xf32>
    %186 = "autoshard.all_gather"(%15) {autoshard.bucket = 20 : i64, axis = "dp", from = "S(0),R", to = "R,R", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<10x6xf32>
    %187 = "autoshard.all_gather"(%185) {axis = "dp", from = "S(1),S(0)", to = "R,S(0)", whole = tensor<10x6xf32>} : (tensor<5x3xf32>) -> tensor<5x6xf32>
    %188 = "autoshard.wait"(%159) : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %189 = "aten.t"(%188) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %190 = "aten.t"(%189) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<6x6xf32>) -> tensor<6x6xf32>
    %191 = "aten.mm"(%187, %190) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.scope = "layers.0", autoshard.seconds = 2.2156189596976607E-10 : f64, autoshard.tag = "fully_shard@dp"} : (tensor<5x6xf32>, tensor<6x6xf32>) -> tensor<5x6xf32>
    %192 = "autoshard.wait"(%184) : (tensor<10x3xf32>) -> tensor<10x3xf32>
    %193 = "autoshard.reduce_scatter"(%183) {autoshard.bucket = 21 : i64, axis = "tp", from = "S(1),P(sum)", to = "S(1),S(0)", whole = tensor<10x6xf32>} : (tensor<10x3xf32>) -> tensor<5x3xf32>
    %194 = "aten.t"(%192) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<10x3xf32>) -> tensor<3x10xf32>
    %195 = "autoshard.wait"(%186) : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %196 = "aten.mm"(%194, %195) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.scope = "layers.0", autoshard.seconds = 2.4925713296598684E-10 : f64, autoshard.tag = "fully_shard@dp"} : (tensor<3x10xf32>, tensor<10x6xf32>) -> tensor<3x6xf32>
    %197 = "autoshard.wait"(%193) : (tensor<5x3xf32>) -> tensor<5x3xf32>
    %198 = "autoshard.all_gather"(%113) {autoshard.bucket = 22 : i64, axis = "dp,tp", from = "S(0),S(0)", to = "R,R", whole = tensor<11x6xf32>} : (tensor<?x6xf32>) -> tensor<11x6xf32>
    %199 = "autoshard.all_gather"(%197) {axis = "dp", from = "S(1),S(0)", to = "R,S(0)", whole = tensor<10x6xf32>} : (tensor<5x3xf32>) -> tensor<5x6xf32>
    %200 = "aten.sum.dim_IntList"(%199) {autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.scope = "layers.0", autoshard.seconds = 8.3085710988662268E-11 : f64, autoshard.tag = "fully_shard@dp", dim = [0], keepdim = true} : (tensor<5x6xf32>) -> tensor<1x6xf32>
    %201 = "autoshard.slice"(%200) {axis = "dp", from = "R,P(sum)", to = "S(1),P(sum)", whole = tensor<1x6xf32>} : (tensor<1x6xf32>) -> tensor<1x3xf32>
    %202 = "autoshard.all_reduce"(%142) {autoshard.bucket = 23 : i64, axis = "tp", from = "S(1),P(sum)", to = "S(1),R", whole = tensor<1x6xf32>} : (tensor<1x3xf32>) -> tensor<1x3xf32>
    %203 = "autoshard.all_reduce"(%201) {autoshard.bucket = 23 : i64, axis = "tp", from = "S(1),P(sum)", to = "S(1),R", whole = tensor<1x6xf32>} : (tensor<1x3xf32>) -> tensor<1x3xf32>
    %204 = "autoshard.slice"(%176) {axis = "tp", from = "R,R", to = "R,S(0)", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<5x6xf32>
    %205 = "aten.add.Tensor"(%204, %191) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 2.0771427747165568E-10 : f64} : (tensor<5x6xf32>, tensor<5x6xf32>) -> tensor<5x6xf32>
    %206 = "aten.t"(%196) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<3x6xf32>) -> tensor<6x3xf32>
    %207 = "aten.t"(%206) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp"} : (tensor<6x3xf32>) -> tensor<3x6xf32>
    %208 = "autoshard.all_gather"(%205) {axis = "tp", from = "R,S(0)", to = "R,R", whole = tensor<10x6xf32>} : (tensor<5x6xf32>) -> tensor<10x6xf32>
    %209 = "autoshard.partial"(%208) {axis = "dp,tp", from = "R,R", to = "P(sum),P(sum)", whole = tensor<10x6xf32>} : (tensor<10x6xf32>) -> tensor<10x6xf32>
    %210 = "aten.embedding_dense_backward"(%209, %arg7) {autoshard.backward, autoshard.class = "torch.nn.modules.sparse.Embedding", autoshard.module = "embed", autoshard.seconds = 3.3695871678735254E-10 : f64, num_weights = 11 : i64, padding_idx = -1 : i64, scale_grad_by_freq = false} : (tensor<10x6xf32>, tensor<10xi64>) -> tensor<11x6xf32>
    %211 = "autoshard.all_reduce"(%210) {autoshard.bucket = 24 : i64, axis = "dp,tp", from = "P(sum),P(sum)", to = "R,R", whole = tensor<11x6xf32>} : (tensor<11x6xf32>) -> tensor<11x6xf32>
    %212 = "autoshard.wait"(%139) : (tensor<3x3xf32>) -> tensor<3x3xf32>
    %213 = "aten.t"(%212) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<3x3xf32>) -> tensor<3x3xf32>
    %214 = "aten.t"(%213) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp"} : (tensor<3x3xf32>) -> tensor<3x3xf32>
    %215 = "autoshard.wait"(%202) : (tensor<1x3xf32>) -> tensor<1x3xf32>
    %216 = "autoshard.wait"(%203) : (tensor<1x3xf32>) -> tensor<1x3xf32>
    %217 = "aten.reshape"(%215) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.2", autoshard.scope = "layers.2", autoshard.tag = "fully_shard@dp", shape = [3]} : (tensor<1x3xf32>) -> tensor<3xf32>
    %218 = "aten.reshape"(%216) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "layers.0", autoshard.scope = "layers.0", autoshard.tag = "fully_shard@dp", shape = [3]} : (tensor<1x3xf32>) -> tensor<3xf32>
    %219 = "autoshard.wait"(%211) : (tensor<11x6xf32>) -> tensor<11x6xf32>
    %220 = "autoshard.wait"(%198) : (tensor<11x6xf32>) -> tensor<11x6xf32>
    %221 = "aten.t"(%220) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head"} : (tensor<11x6xf32>) -> tensor<6x11xf32>
    %222 = "aten.t"(%221) {autoshard.aliases, autoshard.backward, autoshard.class = "torch.nn.modules.linear.Linear", autoshard.module = "head"} : (tensor<6x11xf32>) -> tensor<11x6xf32>
    %223 = "aten.add.Tensor"(%219, %222) {autoshard.backward, autoshard.class = "model.Tied", autoshard.module = "", autoshard.seconds = 4.5697141043764249E-10 : f64} : (tensor<11x6xf32>, tensor<11x6xf32>) -> tensor<11x6xf32>
    %224 = "autoshard.slice"(%223) {axis = "dp", from = "R,R", to = "S(0),R", whole = tensor<11x6xf32>} : (tensor<11x6xf32>) -> tensor<?x6xf32>
    return %100, %224, %207, %218, %174, %170, %214, %217 : tensor<f32>, tensor<?x6xf32>, tensor<3x6xf32>, tensor<3xf32>, tensor<6x3xf32>, tensor<3xf32>, tensor<3x3xf32>, tensor<3xf32>
  }
}
