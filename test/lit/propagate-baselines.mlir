// RUN: autoshard-opt %s --mesh dp=4 --optimizer sgd --memory-limit 11MiB --autoshard-propagate \
// RUN:   | FileCheck %s
// Pins change the plan, but not what it is compared with.
// RUN: autoshard-opt %s --mesh dp=4 --optimizer sgd --memory-limit 11MiB --autoshard-propagate \
// RUN:   --place 'w=S(1)' --place x=R | FileCheck %s
// RUN: autoshard-opt %s --mesh dp=1 --autoshard-propagate | FileCheck %s --check-prefix=ONE

// Each rank has 8 KiB of x and 8 KiB of y. Data parallel holds 4 MiB each of w, its partial gradient
// and their sum. FSDP holds a quarter of w and of the sum, and one whole tensor at a time.
// CHECK: autoshard.data_parallel = {cost_seconds = {{[^,]*}}, fits = false, peak_bytes = 12599296 :
// CHECK-SAME: autoshard.fsdp = {cost_seconds = {{[^,]*}}, fits = true, peak_bytes = 6307840 :
// ONE-NOT: autoshard.fsdp
!w = tensor<1024x1024xf32>
!x = tensor<8x1024xf32>
func.func @main(%w: !w {autoshard.role = "parameter", autoshard.name = "w"},
                %x: !x {autoshard.name = "x"})
    -> (!x, !w {autoshard.role = "gradient", autoshard.of = 0}) {
  %y = "aten.mm"(%x, %w) : (!x, !w) -> !x
  %t = "aten.t"(%x) {autoshard.backward} : (!x) -> tensor<1024x8xf32>
  %g = "aten.mm"(%t, %y) {autoshard.backward} : (tensor<1024x8xf32>, !x) -> !w
  return %y, %g : !x, !w
}
