// DEFINE: %{launches} = grep -E -o '"autoshard.(reduce_scatter|wait)"|bucket = [0-9]+'
// RUN: autoshard-opt %s --mesh x=2 --autoshard-partition --autoshard-schedule --rank 0 \
// RUN:   | %{launches} > %t.0
// RUN: autoshard-opt %s --mesh x=2 --autoshard-partition --autoshard-schedule --rank 1 \
// RUN:   | %{launches} > %t.1
// RUN: diff %t.0 %t.1

// On rank 1 alone, a shard of a gradient has the shape of the scale that it is multiplied by.
// Both ranks must still make the same launches.
!t = tensor<3xf32>
func.func @shapes_that_match_on_one_rank(
    %v: !t {autoshard.role = "parameter", autoshard.placement = "S(0)"},
    %w: !t {autoshard.role = "parameter", autoshard.placement = "S(0)"},
    %x: !t {autoshard.placement = "P(sum)"}, %y: !t {autoshard.placement = "P(sum)"},
    %scale: tensor<1xf32> {autoshard.placement = "R"})
    -> (!t {autoshard.role = "gradient", autoshard.of = 0, autoshard.placement = "S(0)"},
        !t {autoshard.role = "gradient", autoshard.of = 1, autoshard.placement = "S(0)"}) {
  %0 = "autoshard.reshard"(%x) {autoshard.placement = "S(0)"} : (!t) -> !t
  %1 = "aten.mul.Tensor"(%0, %scale) {autoshard.placement = "S(0)"} : (!t, tensor<1xf32>) -> !t
  %2 = "autoshard.reshard"(%y) {autoshard.placement = "S(0)"} : (!t) -> !t
  %3 = "aten.mul.Tensor"(%2, %scale) {autoshard.placement = "S(0)"} : (!t, tensor<1xf32>) -> !t
  return %1, %3 : !t, !t
}
