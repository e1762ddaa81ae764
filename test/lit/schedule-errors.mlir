// A schedule that was edited by hand is refused unless it can run.
// DEFINE: %{schedule} = autoshard-opt - --mesh x=2 --autoshard-schedule
// RUN: cat %s | %{schedule} | FileCheck %s
// CHECK-COUNT-2: "autoshard.wait"

// RUN: sed 's/return %%x, %%y/return %%p, %%y/' %s | not %{schedule} 2>&1 \
// RUN:   | FileCheck %s --check-prefix=EARLY
// EARLY: error: this uses the result of a collective that is still in flight

// RUN: sed 's/wait"(%%q)/wait"(%%p)/' %s | not %{schedule} 2>&1 | FileCheck %s --check-prefix=TWICE
// TWICE: error: this collective has been waited for already

// RUN: sed 's/wait"(%%p)/wait"(%%q)/' %s | not %{schedule} 2>&1 | FileCheck %s --check-prefix=ORDER
// ORDER: error: the waits of a bucket must stand in a row, in its order

// RUN: sed 's/wait"(%%p)/wait"(%%a)/' %s | not %{schedule} 2>&1 | FileCheck %s --check-prefix=IDLE
// IDLE: error: a wait must take the result of a collective in a bucket

// RUN: sed '/^  %%y =/d; s/return %%x, %%y/return %%x, %%x/' %s | not %{schedule} 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NEVER
// NEVER: error: this collective is never waited for

// RUN: sed '/%%b/s/P(sum)/P(max)/' %s | not %{schedule} 2>&1 | FileCheck %s --check-prefix=MIXED
// MIXED: error: the collectives of a bucket must agree in kind and axes

// RUN: sed 's/bucket = 7/bucket = "x"/' %s | not %{schedule} 2>&1 | FileCheck %s --check-prefix=NAME
// NAME: error: autoshard.bucket must be a number from 0 up, on a collective

// RUN: sed 's/{autoshard.per_rank}/{}/' %s | not %{schedule} 2>&1 | FileCheck %s --check-prefix=WHOLE
// WHOLE: error: this function is not a per-rank program yet
!t = tensor<4xf32>
func.func @main(%a: !t {autoshard.placement = "P(sum)", autoshard.whole = !t},
                %b: !t {autoshard.placement = "P(sum)", autoshard.whole = !t})
    -> (!t {autoshard.placement = "R", autoshard.whole = !t},
        !t {autoshard.placement = "R", autoshard.whole = !t}) attributes {autoshard.per_rank} {
  %p = "autoshard.all_reduce"(%a) {from = "P(sum)", to = "R", axis = "x", whole = !t,
                                   autoshard.bucket = 7} : (!t) -> !t
  %q = "autoshard.all_reduce"(%b) {from = "P(sum)", to = "R", axis = "x", whole = !t,
                                   autoshard.bucket = 7} : (!t) -> !t
  %x = "autoshard.wait"(%p) : (!t) -> !t
  %y = "autoshard.wait"(%q) : (!t) -> !t
  return %x, %y : !t, !t
}
