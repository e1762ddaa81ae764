module attributes {autoshard.mesh = "a=2", autoshard.pipeline = "a", autoshard.version = 2 : i64} {
  func.func @main(%arg0: tensor<4x4xf32> {autoshard.name = "l.0.w", autoshard.placement = "O(0)", autoshard.role = "parameter", autoshard.stage = 0 : i64}, %arg1: tensor<4x4xf32> {autoshard.name = "l.1.w", autoshard.placement = "O(1)", autoshard.role = "parameter", autoshard.stage = 1 : i64}, %arg2: tensor<6x4xf32> {autoshard.name = "x", autoshard.placement = "R", autoshard.stage = -1 : i64}) -> (tensor<6x4xf32> {autoshard.placement = "R", autoshard.stage = -1 : i64}, tensor<4x4xf32> {autoshard.of = 1 : i64, autoshard.placement = "O(1)", autoshard.role = "gradient", autoshard.stage = 1 : i64}) attributes {autoshard.bound_seconds = 7.500091569692949E-6 : f64, autoshard.cost_seconds = 9.7001420589587926E-5 : f64, autoshard.cuts = array<i64: 1>, autoshard.microbatches = 2 : i64, autoshard.modules = [["l.0", "Layer"], ["l.1", "Layer"]], autoshard.schedule = "zero-bubble", autoshard.stages = 2 : i64, autoshard.step_bound_seconds = 7.500091569692949E-6 : f64} {
    %0 = "aten.view"(%arg2) {autoshard.loop = array<i64: 1, 2>, autoshard.module = "l.0", autoshard.placement = "R", autoshard.stage = array<i64: 0, 0>, size = [3, 2, 4]} : (tensor<6x4xf32>) -> tensor<3x2x4xf32>
    %1 = "autoshard.take"(%0) {autoshard.loop = array<i64: 1, 2>, autoshard.module = "l.0", autoshard.placement = "R", autoshard.stage = array<i64: 0, 0>, dim = 1 : i64} : (tensor<3x2x4xf32>) -> tensor<3x4xf32>
    %2 = "aten.mm"(%1, %arg0) {autoshard.loop = array<i64: 1, 2>, autoshard.module = "l.0", autoshard.placement = "R", autoshard.stage = array<i64: 0, 0>} : (tensor<3x4xf32>, tensor<4x4xf32>) -> tensor<3x4xf32>
    %3 = "autoshard.send"(%2) {autoshard.loop = array<i64: 1, 2>, autoshard.module = "l.0", autoshard.placement = "R", autoshard.stage = array<i64: 0, 0>, to = 1 : i64} : (tensor<3x4xf32>) -> tensor<3x4xf32>
    %4 = "aten.mm"(%3, %arg1) {autoshard.loop = array<i64: 1, 2>, autoshard.module = "l.1", autoshard.placement = "R", autoshard.stage = array<i64: 1, 0>} : (tensor<3x4xf32>, tensor<4x4xf32>) -> tensor<3x4xf32>
    %5 = "autoshard.collect"(%4) {autoshard.carried, autoshard.loop = array<i64: 1, 2>, autoshard.module = "l.1", autoshard.placement = "R", autoshard.stage = array<i64: 1, 0>, dim = 1 : i64} : (tensor<3x4xf32>) -> tensor<3x2x4xf32>
    %6 = "aten.t"(%3) {autoshard.backward, autoshard.loop = array<i64: 1, 2>, autoshard.module = "l.1", autoshard.placement = "R", autoshard.stage = array<i64: 1, 2>} : (tensor<3x4xf32>) -> tensor<4x3xf32>
    %7 = "aten.mm"(%6, %4) {autoshard.backward, autoshard.loop = array<i64: 1, 2>, autoshard.module = "l.1", autoshard.placement = "R", autoshard.stage = array<i64: 1, 2>} : (tensor<4x3xf32>, tensor<3x4xf32>) -> tensor<4x4xf32>
    %8 = "autoshard.accumulate"(%7) {autoshard.backward, autoshard.carried, autoshard.loop = array<i64: 1, 2>, autoshard.module = "l.1", autoshard.placement = "R", autoshard.stage = array<i64: 1, 2>} : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %9 = "autoshard.send"(%5) {autoshard.module = "l.1", autoshard.placement = "R", to = -1 : i64} : (tensor<3x2x4xf32>) -> tensor<3x2x4xf32>
    %10 = "aten.view"(%9) {autoshard.module = "l.1", autoshard.placement = "R", size = [6, 4]} : (tensor<3x2x4xf32>) -> tensor<6x4xf32>
    return %10, %8 : tensor<6x4xf32>, tensor<4x4xf32>
  }
}


