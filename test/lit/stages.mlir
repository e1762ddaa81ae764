// RUN: autoshard-opt %s --mesh pp=2,x=2 --pipeline pp --microbatches 2 --schedule 1f1b \
// RUN:   --autoshard-propagate -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: autoshard-opt %t.mlir --emit=python | FileCheck %s --check-prefix=PYTHON
// RUN: sed 's/to = 1 : i64/to = 7 : i64/' %t.mlir | not autoshard-opt - 2>&1 \
// RUN:   | FileCheck %s --check-prefix=EDITED
// RUN: not autoshard-opt %s --mesh pp=2 --pipeline pp --stages 3 2>&1 | FileCheck %s --check-prefix=ODD
// RUN: not autoshard-opt %s --mesh pp=8 --pipeline pp 2>&1 | FileCheck %s --check-prefix=LONG
// RUN: not autoshard-opt %s --mesh pp=2 --pipeline dp 2>&1 | FileCheck %s --check-prefix=AXIS
// RUN: not autoshard-opt %t.mlir --autoshard-pipeline --autoshard-to-calls 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CALLS

// CHECK:      autoshard.version = 2
// CHECK:      autoshard.name = "l.0.w"{{[^%]*}}autoshard.stage = 0
// CHECK-SAME: autoshard.name = "l.1.w"{{[^%]*}}autoshard.stage = 1
// CHECK:      %[[H:.*]] = "aten.mm"{{.*}}autoshard.stage = array<i64: 0, 0>
// CHECK:      %[[SENT:.*]] = "autoshard.send"(%[[H]]){{.*}}to = 1
// CHECK:      "aten.mm"(%[[SENT]], {{.*}}autoshard.stage = array<i64: 1, 0>

// PYTHON: pipeline.run(

// EDITED: error: {{.*}}stage
// ODD:    error: expected a multiple of the pipeline's 2 ranks
// LONG:   error: cannot cut this function into 8 stages
// AXIS:   error: {{.*}}'dp'
// CALLS:  error: {{.*}}{{pipeline|stage}}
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
