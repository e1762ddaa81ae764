// Each axis is named for what the placements do with it. The inputs have a batch of 8 and a
// sequence of 1024, which the products see as one dimension.

// DEFINE: %{plan} = autoshard-opt %s -o %t
// RUN: %{plan} --mesh a=4 --place 'x=S(0)' --place '*.weight=R' 2>&1 | FileCheck %s --check-prefix=DATA
// DATA: a=4 data parallel{{$}}

// RUN: %{plan} --mesh a=4 --place 'x=S(0)' --tag 'fully_shard=path:*' 2>&1 | FileCheck %s --check-prefix=FSDP
// FSDP: a=4 FSDP ({{[0-9]+}} collective

// RUN: %{plan} --mesh a=4 --place 'x=S(1)' --place '*.weight=R' 2>&1 | FileCheck %s --check-prefix=SEQUENCE
// SEQUENCE: a=4 sequence parallel{{$}}

// DEFINE: %{megatron} = --place 'up.weight=R,S(0)' --place 'down.weight=R,S(1)' --place norm.weight=R,R
// RUN: %{plan} --mesh a=2,b=4 %{megatron} --place 'x=S(0),R' --place 'out0=S(0),R' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TENSOR
// TENSOR:      Mesh 8 ranks of h100
// TENSOR-NEXT: a=2 data parallel{{$}}
// TENSOR-NEXT: b=4 tensor parallel (1 collective,

// RUN: %{plan} --mesh a=1,b=4 %{megatron} --place 'x=R,S(1)' --place 'out0=R,S(1)' --memory-limit 260MiB 2>&1 \
// RUN:   | FileCheck %s --check-prefix=BOTH
// BOTH:      a=1 one rank
// BOTH-NEXT: b=4 tensor + sequence parallel (4 collectives,

// RUN: %{plan} --mesh a=4 --tag 'replicate=path:*' --place x=R 2>&1 | FileCheck %s --check-prefix=COPIES
// COPIES: a=4 replicated{{$}}

func.func @main(
    %gain: tensor<4096xbf16> {autoshard.role = "parameter", autoshard.name = "norm.weight"},
    %w1: tensor<16384x4096xbf16> {autoshard.role = "parameter", autoshard.name = "up.weight"},
    %w2: tensor<4096x16384xbf16> {autoshard.role = "parameter", autoshard.name = "down.weight"},
    %x: tensor<8x1024x4096xbf16> {autoshard.name = "x"}) -> tensor<8x1024x4096xbf16> {
  %n = "aten.mul.Tensor"(%x, %gain) {autoshard.module = "norm"}
      : (tensor<8x1024x4096xbf16>, tensor<4096xbf16>) -> tensor<8x1024x4096xbf16>
  %f = "aten.view"(%n) {autoshard.module = "up", size = [8192, 4096]}
      : (tensor<8x1024x4096xbf16>) -> tensor<8192x4096xbf16>
  %h = "aten.linear"(%f, %w1) {autoshard.module = "up"}
      : (tensor<8192x4096xbf16>, tensor<16384x4096xbf16>) -> tensor<8192x16384xbf16>
  %y = "aten.linear"(%h, %w2) {autoshard.module = "down"}
      : (tensor<8192x16384xbf16>, tensor<4096x16384xbf16>) -> tensor<8192x4096xbf16>
  %r = "aten.view"(%y) {autoshard.module = "down", size = [8, 1024, 4096]}
      : (tensor<8192x4096xbf16>) -> tensor<8x1024x4096xbf16>
  return %r : tensor<8x1024x4096xbf16>
}
