// RUN: autoshard-opt %s --mesh dp=1 --optimizer sgd --emit=summary --quiet | FileCheck %s

// The input takes 1 MiB throughout, and the two squares 1 MiB each. The first is freed before the
// gradient is made, so the peak has only 2 MiB of activations.
// CHECK:      gradients 4.0 MiB, activations 2.0 MiB
// CHECK-NEXT: activations reach 3.0 MiB at their own peak
func.func @main(%w: tensor<1024x1024xf32> {autoshard.role = "parameter"}, %x: tensor<1024x256xf32>)
    -> (tensor<1024x1024xf32> {autoshard.role = "gradient", autoshard.of = 0}) {
  %a = "aten.mul.Tensor"(%x, %x) : (tensor<1024x256xf32>, tensor<1024x256xf32>) -> tensor<1024x256xf32>
  %b = "aten.mul.Tensor"(%a, %a) : (tensor<1024x256xf32>, tensor<1024x256xf32>) -> tensor<1024x256xf32>
  %g = "aten.linear"(%b, %x) {autoshard.backward}
      : (tensor<1024x256xf32>, tensor<1024x256xf32>) -> tensor<1024x1024xf32>
  return %g : tensor<1024x1024xf32>
}
