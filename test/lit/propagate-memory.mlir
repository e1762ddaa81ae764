// The table is 1 MiB. Whole, with its gradient and Adam's two buffers, it needs 4 MiB, and
// Adam's step two more.
// RUN: autoshard-opt %s --mesh x=4 --place table=R --emit=json | FileCheck %s --check-prefix=WHOLE
// WHOLE: "parameters": 1049600, "gradients": 1048576, "optimizer": 2097156,

// RUN: autoshard-opt %s --mesh x=4 --memory-limit 2.5MiB --emit=json \
// RUN:   | FileCheck %s --check-prefix=SHARDED
// SHARDED: "table": "S([[DIM:.]])",
// SHARDED: "head": "S([[DIM]])",
// SHARDED: "out1": "S([[DIM]])"
// SHARDED: "gradients": 262144, "optimizer": 524292,

// Optimizers add up, the last glob wins, and the frozen scale has no state.
// RUN: autoshard-opt %s --mesh x=4 --place table=R --emit=json --optimizer adam \
// RUN:   --optimizer 'he*=momentum+rowwise_adagrad' | FileCheck %s --check-prefix=MIXED
// MIXED: "optimizer": 10526{{[0-9][0-9]}},

// RUN: not autoshard-opt %s --mesh x=4 --memory-limit 2.5MiB --place table=R 2>&1 \
// RUN:   | FileCheck %s --check-prefix=REFUSED
// REFUSED:      error: no plan fits in 2.5 MiB a rank: the smallest plan found has a peak of 6.0 MiB
// REFUSED-NEXT: hint: that is parameters 1.0 MiB, gradients 1.0 MiB, optimizer 2.0 MiB,
// REFUSED-NEXT: hint: use more ranks, or an optimizer with less state
func.func @main(
    %table: tensor<1024x256xf32> {autoshard.role = "parameter", autoshard.name = "table",
                                  autoshard.tied = ["head"]},
    %scale: tensor<256xf32> {autoshard.role = "parameter", autoshard.placement = "R"},
    %ids: tensor<8xi64>)
    -> (tensor<f32> {autoshard.role = "loss"},
        tensor<1024x256xf32> {autoshard.role = "gradient", autoshard.of = 0}) {
  %rows = "aten.embedding"(%table, %ids) : (tensor<1024x256xf32>, tensor<8xi64>) -> tensor<8x256xf32>
  %scaled = "aten.mul.Tensor"(%rows, %scale) : (tensor<8x256xf32>, tensor<256xf32>) -> tensor<8x256xf32>
  %loss = "aten.sum"(%scaled) : (tensor<8x256xf32>) -> tensor<f32>
  %back = "aten.expand"(%scale) {size = [8, 256], autoshard.backward}
      : (tensor<256xf32>) -> tensor<8x256xf32>
  %grad = "aten.embedding_dense_backward"(%back, %ids)
      {num_weights = 1024, padding_idx = -1, scale_grad_by_freq = false, autoshard.backward}
      : (tensor<8x256xf32>, tensor<8xi64>) -> tensor<1024x256xf32>
  return %loss, %grad : tensor<f32>, tensor<1024x256xf32>
}
