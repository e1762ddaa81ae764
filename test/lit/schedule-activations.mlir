// Tensor parallelism with split rows: a gather, two products and a reduction in each pass.

// DEFINE: %{plan} = autoshard-opt %s --mesh tp=4 --recompute never --microbatches 1 --quiet \
// DEFINE:   --place 'x=S(0)' --place 'dy=S(0)' --place 'out0=S(0)' --place 'out1=S(0)' \
// DEFINE:   --place 'up=S(1)' --place 'down=S(0)'
// RUN: %{plan} | FileCheck %s

// Going forward, a piece is multiplied while the next is on its way.
// CHECK:      %[[FIRST:.+]] = "autoshard.all_gather"
// CHECK:      %[[SECOND:.+]] = "autoshard.all_gather"
// CHECK:      "autoshard.wait"(%[[FIRST]])
// CHECK-NOT:  "autoshard.wait"(%[[SECOND]])
// CHECK:      %[[PART:.+]] = "aten.local.multiply_piece"{{.*}}groups = 4 : i64, index = 0
// CHECK:      "autoshard.wait"(%[[SECOND]])
// CHECK:      "aten.local.multiply_piece"({{.*}}, %[[PART]]){{.*}}index = 1
// CHECK:      "aten.local.piece_of_product"{{.*}}index = 0
// CHECK-NEXT: "autoshard.reduce_scatter"
// CHECK-NEXT: "aten.local.piece_of_product"{{.*}}index = 1

// Going backward, the gradient of a weight hides the last reduction, which stays whole.
// CHECK:      %[[SUM:.+]] = "autoshard.reduce_scatter"{{.*}}whole = tensor<8192x8192xbf16>
// CHECK:      "aten.mm"{{.*}} -> tensor<8192x7168xbf16>
// CHECK:      "autoshard.wait"(%[[SUM]])

// Where traffic takes the processor itself, nothing is gained.
// RUN: %{plan} --cluster cpu | FileCheck %s --check-prefix=CPU
// CPU:     autoshard.scheduled
// CPU-NOT: aten.local

!rows = tensor<8192x8192xbf16>
!wide = tensor<8192x28672xbf16>
!tall = tensor<28672x8192xbf16>

func.func @main(
    %up: !wide {autoshard.role = "parameter", autoshard.name = "up"},
    %down: !tall {autoshard.role = "parameter", autoshard.name = "down"},
    %x: !rows {autoshard.name = "x"}, %dy: !rows {autoshard.name = "dy"})
    -> (!rows, !rows, !wide {autoshard.role = "gradient", autoshard.of = 0},
        !tall {autoshard.role = "gradient", autoshard.of = 1}) {
  %h = "aten.mm"(%x, %up) {autoshard.placement = "S(1)"} : (!rows, !wide) -> !wide
  %y = "aten.mm"(%h, %down) {autoshard.placement = "P(sum)"} : (!wide, !tall) -> !rows
  %z = "aten.tanh"(%y) {autoshard.placement = "S(0)"} : (!rows) -> !rows

  %g = "aten.tanh_backward"(%dy, %z) {autoshard.backward} : (!rows, !rows) -> !rows
  %ht = "aten.t"(%h) {autoshard.backward} : (!wide) -> !tall
  %ddown = "aten.mm"(%ht, %g) {autoshard.backward} : (!tall, !rows) -> !tall
  %downt = "aten.t"(%down) {autoshard.backward} : (!tall) -> !wide
  %dh = "aten.mm"(%g, %downt) {autoshard.backward} : (!rows, !wide) -> !wide
  %xt = "aten.t"(%x) {autoshard.backward} : (!rows) -> !rows
  %dup = "aten.mm"(%xt, %dh) {autoshard.backward} : (!rows, !wide) -> !wide
  %upt = "aten.t"(%up) {autoshard.backward} : (!wide) -> !tall
  %dx = "aten.mm"(%dh, %upt) {autoshard.backward, autoshard.placement = "P(sum)"}
      : (!wide, !tall) -> !rows
  %next = "aten.neg"(%dx) {autoshard.backward, autoshard.placement = "S(0)"} : (!rows) -> !rows
  return %z, %next, %dup, %ddown : !rows, !rows, !wide, !tall
}
