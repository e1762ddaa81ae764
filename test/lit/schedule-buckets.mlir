// DEFINE: %{opt} = autoshard-opt %s --mesh dp=4 --autoshard-partition --autoshard-schedule \
// DEFINE:   --emit=json

// Two gradients of 1 MiB share a bucket only if it holds both.
// RUN: %{opt} | FileCheck %s --check-prefix=ONE
// RUN: %{opt} --bucket-size 2MiB | FileCheck %s --check-prefix=ONE
// ONE:      "collectives": [
// ONE-NEXT: "all_reduce", "axis": "dp", "bytes": 2097152, {{.*}}"tensors": 2
// ONE-NEXT: ]
// The flat buffer is filled while both terms are live: 2 MiB more.
// ONE:      "peak_bytes": 10552328

// RUN: %{opt} --bucket-size 1MiB | FileCheck %s --check-prefix=TWO
// RUN: %{opt} --bucket-size 1 | FileCheck %s --check-prefix=TWO
// TWO:         "collectives": [
// TWO-COUNT-2: "all_reduce", "axis": "dp", "bytes": 1048576, {{.*}}"tensors": 1
// TWO-NEXT:    ]
// Both sums are in the peak, with the parameters, their Adam state, the inputs and the second term.
// TWO:         "peak_bytes": 9503752
// TWO-NEXT:    "gradients": 2097152

// A bucket that would not fit is not made.
// RUN: %{opt} --memory-limit 10MiB | FileCheck %s --check-prefix=TWO

// The first reduction hides behind the second product.
// RUN: autoshard-opt %s --mesh dp=4 --autoshard-partition --autoshard-schedule --bucket-size 1MiB \
// RUN:   | FileCheck %s --check-prefix=LATE
// LATE:      %[[SUM:.+]] = "autoshard.all_reduce"({{.*}}bucket = 0 :
// LATE-NEXT: "aten.mm"
// LATE:      "autoshard.wait"(%[[SUM]])
func.func @main(
    %v: tensor<4096x64xf32> {autoshard.role = "parameter", autoshard.optimizer = "adam+fused", autoshard.placement = "R"},
    %w: tensor<4096x64xf32> {autoshard.role = "parameter", autoshard.optimizer = "adam+fused", autoshard.placement = "R"},
    %x: tensor<4096x16xf32> {autoshard.placement = "S(1)"},
    %dy: tensor<16x64xf32> {autoshard.placement = "S(0)"})
    -> (tensor<4096x64xf32> {autoshard.role = "gradient", autoshard.of = 0, autoshard.placement = "R"},
        tensor<4096x64xf32> {autoshard.role = "gradient", autoshard.of = 1, autoshard.placement = "R"}) {
  %dv = "aten.mm"(%x, %dy) {autoshard.placement = "P(sum)"}
      : (tensor<4096x16xf32>, tensor<16x64xf32>) -> tensor<4096x64xf32>
  %sum = "autoshard.reshard"(%dv) {autoshard.placement = "R"}
      : (tensor<4096x64xf32>) -> tensor<4096x64xf32>
  %dw = "aten.mm"(%x, %dy) {autoshard.placement = "P(sum)"}
      : (tensor<4096x16xf32>, tensor<16x64xf32>) -> tensor<4096x64xf32>
  return %sum, %dw : tensor<4096x64xf32>, tensor<4096x64xf32>
}
