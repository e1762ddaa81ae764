// DEFINE: %{pins} = --place 'up.*=S(0)' --place 'down.weight=S(1)' --place x=R --place out0=R
// RUN: autoshard-opt %s --mesh tp=2 %{pins} --emit=json | FileCheck %s
// RUN: autoshard-opt %s --mesh tp=4 %{pins} --emit=json | FileCheck %s
// RUN: autoshard-opt %s --mesh tp=8 %{pins} --emit=json | FileCheck %s
// RUN: autoshard-opt %s --mesh tp=8 %{pins} --emit=json --cluster a100 | FileCheck %s

// A column-parallel layer and then a row-parallel one need a single all-reduce.
// CHECK:      "collectives": [
// CHECK-NEXT:   {"kind": "all_reduce", "axis": "tp", "bytes": 33554432,
// CHECK-NEXT: ],
func.func @main(
    %w1: tensor<16384x4096xf32> {autoshard.role = "parameter", autoshard.name = "up.weight"},
    %b1: tensor<16384xf32> {autoshard.role = "parameter", autoshard.name = "up.bias"},
    %w2: tensor<4096x16384xf32> {autoshard.role = "parameter", autoshard.name = "down.weight"},
    %b2: tensor<4096xf32> {autoshard.role = "parameter", autoshard.name = "down.bias"},
    %x: tensor<2048x4096xf32> {autoshard.name = "x"}) -> tensor<2048x4096xf32> {
  %h = "aten.linear"(%x, %w1, %b1)
      : (tensor<2048x4096xf32>, tensor<16384x4096xf32>, tensor<16384xf32>) -> tensor<2048x16384xf32>
  %a = "aten.gelu"(%h) : (tensor<2048x16384xf32>) -> tensor<2048x16384xf32>
  %y = "aten.linear"(%a, %w2, %b2)
      : (tensor<2048x16384xf32>, tensor<4096x16384xf32>, tensor<4096xf32>) -> tensor<2048x4096xf32>
  return %y : tensor<2048x4096xf32>
}
