// RUN: autoshard-opt %s --mesh dp=4 --place 'x=S(0)' --place w=R --memory-limit 1GiB -o %t 2>&1 \
// RUN:   | FileCheck %s
// RUN: autoshard-opt %s --mesh dp=4 --memory-limit 500MiB -o %t 2>&1 | FileCheck %s --check-prefix=TIGHT

// Standard output stays clean, and --quiet leaves standard error empty.
// RUN: autoshard-opt %s --mesh dp=4 2>/dev/null | FileCheck %s --check-prefix=PIPE --implicit-check-not=Memory
// RUN: autoshard-opt %s --mesh dp=4 --quiet -o %t 2>&1 | count 0
// PIPE: func.func @main

// A rank does 2 * 4096 * 8192 * 16384 operations, and holds 256 MiB of w, 64 of x and 128 of y.
// At 61% of 989 TFLOP/s that is 1.823 ms. Traffic adds 0.4 * 200 us, and dispatch 5 us.
// CHECK:      Mesh    4 ranks of h100
// CHECK-NEXT:         dp=4 data parallel
// CHECK-NEXT: Step    [[STEP:[0-9.]+ ms]] = [[STEP]] compute + 0 s exposed communication{{$}}
// CHECK-NEXT:         predicted, at an MFU of 58%
// CHECK-NEXT: Memory  448.0 MiB of 1.0 GiB per rank (44%)
// CHECK-NEXT:         parameters 256.0 MiB, activations 192.0 MiB
// CHECK-NEXT: Bound   no plan's step is under [[STEP]], and this is 0% above that
// CHECK-NEXT: Instead plain data parallel would take [[STEP]] (1x) and need 448.0 MiB
// CHECK-NEXT:         plain FSDP would take
// CHECK-NEXT: Inputs  S(0) x
// CHECK-NEXT: Weights R    w

// TIGHT: plain FSDP does not fit: it needs
func.func @main(%w: tensor<16384x8192xbf16> {autoshard.role = "parameter", autoshard.name = "w"},
                %x: tensor<16384x8192xbf16> {autoshard.name = "x"}) -> tensor<16384x16384xbf16> {
  %y = "aten.linear"(%x, %w)
      : (tensor<16384x8192xbf16>, tensor<16384x8192xbf16>) -> tensor<16384x16384xbf16>
  return %y : tensor<16384x16384xbf16>
}
