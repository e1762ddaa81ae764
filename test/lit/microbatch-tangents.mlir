// RUN: autoshard-opt %s --mesh x=2 --microbatches 2 --emit=python | FileCheck %s --check-prefix=ONE
// RUN: sed 's/aten.neg/aten.tanh/' %s | autoshard-opt - --mesh x=2 --microbatches 2 --emit=python \
// RUN:   | FileCheck %s --check-prefix=TWO
// RUN: sed 's/f32/f16/g' %s | autoshard-opt - --mesh x=2 --microbatches 2 --emit=python \
// RUN:   | FileCheck %s --check-prefix=TWO

// A scalar tangent only scales the gradient, so the one loop is in the forward pass.
// ONE:     def forward(
// ONE:     for trip in range(2):
// ONE:     .add_(
// ONE:     def backward(
// ONE-NOT: for trip
// ONE:     aten.mul.Tensor({{.*}}, seed)
// ONE:     def program(
// ONE:     def block_forward_2(
// ONE:     aten.neg

// Not so if the backward pass bends the gradient, or if float16 needs the tangent's scale. Then
// the backward pass has a loop of its own, and is left nothing but the arguments.
// TWO:      def forward(
// TWO:      for trip in range(2):
// TWO:      ), [w, x]
// TWO:      def backward(
// TWO:      for trip in range(2):
// TWO:      = block_backward_1(
// TWO:      def program(
// TWO:      def block_backward_1(
// TWO:      aten.{{neg|tanh}}
func.func @main(
    %w: tensor<6xf32> {autoshard.role = "parameter", autoshard.name = "w", autoshard.placement = "R"},
    %x: tensor<8x6xf32> {autoshard.name = "x", autoshard.placement = "R"},
    %seed: tensor<f32> {autoshard.role = "tangent", autoshard.name = "seed"})
    -> (tensor<f32> {autoshard.of = 2},
        tensor<6xf32> {autoshard.role = "gradient", autoshard.of = 0}) {
  %h = "aten.mul.Tensor"(%x, %w) : (tensor<8x6xf32>, tensor<6xf32>) -> tensor<8x6xf32>
  %loss = "aten.sum"(%h) : (tensor<8x6xf32>) -> tensor<f32>
  %dh = "aten.mul.Tensor"(%h, %seed) {autoshard.backward}
      : (tensor<8x6xf32>, tensor<f32>) -> tensor<8x6xf32>
  %bent = "aten.neg"(%dh) {autoshard.backward} : (tensor<8x6xf32>) -> tensor<8x6xf32>
  %dw = "aten.sum.dim_IntList"(%bent) {autoshard.backward, dim = [0]}
      : (tensor<8x6xf32>) -> tensor<6xf32>
  return %loss, %dw : tensor<f32>, tensor<6xf32>
}
