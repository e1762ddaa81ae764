// The model that the plans in seeds/plan/ are for: a training step of two alike layers.
!x = tensor<6x4xf32>
!w = tensor<4x4xf32>
func.func @main(%w0: !w {autoshard.role = "parameter", autoshard.name = "l.0.w"},
                %w1: !w {autoshard.role = "parameter", autoshard.name = "l.1.w"},
                %x: !x {autoshard.name = "x"})
    -> (!x, !w {autoshard.role = "gradient", autoshard.of = 1})
    attributes {autoshard.modules = [["l.0", "Layer"], ["l.1", "Layer"]]} {
  %h = "aten.mm"(%x, %w0) {autoshard.module = "l.0"} : (!x, !w) -> !x
  %y = "aten.mm"(%h, %w1) {autoshard.module = "l.1"} : (!x, !w) -> !x
  %t = "aten.t"(%h) {autoshard.module = "l.1", autoshard.backward} : (!x) -> tensor<4x6xf32>
  %g = "aten.mm"(%t, %y) {autoshard.module = "l.1", autoshard.backward}
      : (tensor<4x6xf32>, !x) -> !w
  return %y, %g : !x, !w
}
