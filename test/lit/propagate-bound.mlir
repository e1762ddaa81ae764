// RUN: autoshard-opt %s --mesh tp=8 --quiet --emit=json | FileCheck %s

// The kernels take 0.91 ms. Had all of the gather's 0.34 ms hidden, they would lose a fifth of it,
// but nothing can hide its first piece.
// CHECK: "compute_seconds": 0.00090
// CHECK: "step_seconds": 0.00110
// CHECK: "step_bound_seconds": 0.00104

!rows = tensor<8192x8192xbf16>
!wide = tensor<8192x28672xbf16>

func.func @main(%w: !wide {autoshard.role = "parameter", autoshard.placement = "S(1)"},
                %x: !rows {autoshard.placement = "S(0)"})
    -> (!wide {autoshard.placement = "S(1)"}) {
  %y = "aten.tanh"(%x) {autoshard.placement = "S(0)"} : (!rows) -> !rows
  %h = "aten.mm"(%y, %w) {autoshard.placement = "S(1)"} : (!rows, !wide) -> !wide
  return %h : !wide
}
