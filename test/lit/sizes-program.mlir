// DEFINE: %{plan} = autoshard-opt %s --mesh x=2 --sizes arg0=8x6
// RUN: %{plan} -o %t
// RUN: FileCheck %s --check-prefix=RANK --implicit-check-not=all_reduce < %t
// RUN: autoshard-opt %t --autoshard-to-calls | tee %t.calls \
// RUN:   | FileCheck %s --check-prefix=CALLS --implicit-check-not='"autoshard.'
// DEFINE: %{lower} = mlir-opt --convert-elementwise-to-linalg \
// DEFINE:   --one-shot-bufferize='bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map' \
// DEFINE:   --buffer-deallocation-pipeline --convert-bufferization-to-memref --convert-linalg-to-loops \
// DEFINE:   --memref-expand --expand-strided-metadata --lower-affine --convert-scf-to-cf --convert-to-llvm \
// DEFINE:   --reconcile-unrealized-casts
// RUN: %{lower} %t.calls | mlir-translate --mlir-to-llvmir | FileCheck %s --check-prefix=LLVM

// A size is a formula, so reading it from a partial sum reduces nothing. MLIR could not lower an
// expansion into two dynamic dimensions, which therefore becomes a reshape.
// RANK-LABEL: func.func @main(%arg0: tensor<?x?xf32> {autoshard.placement = "S(1)"
// RANK:       %[[N:.+]] = "autoshard.size"() {{.*}}value = {size = "arg0_0"}
// RANK:       "autoshard.reduce_scatter"{{.*}}whole = tensor<?xf32, ["arg0_0"]>
// RANK:       tensor.reshape
// RANK:       return %{{.+}}, %[[N]],

// CALLS-LABEL: func.func @main
// CALLS-SAME:  %[[N:arg1]]: index {autoshard.size = "arg0_0"}, %[[M:arg2]]: index {autoshard.size = "arg0_1"})
// CALLS-NEXT:  call @autoshard.set_size.{{.*}}(%[[N]])
// CALLS-NEXT:  call @autoshard.set_size.{{.*}}(%[[M]])
// CALLS-NEXT:  call @autoshard.check.
// CALLS-NEXT:  call @autoshard.check.
// CALLS-NEXT:  call @autoshard.check_argument.{{.*}}(%arg0)

// LLVM-DAG: c"1;x=2;reduce_scatter;x;f32;(arg0_0);P(sum);S(0)\00"
// LLVM-DAG: c"arg0_0 <= 32768\00"
// LLVM-DAG: call void @autoshard_set_size

// A caller passes 3 x 1 ones on each rank, and then the whole sizes. Sizes that do not fit the
// shards, or that are past the largest, end the job.
// RUN: grep . %t.calls | sed '$d' > %t.caller
// RUN: sed -n 's|^// CALLER: ||p' %s >> %t.caller
// CALLER:   func.func @caller() -> f32 {
// CALLER:     %ones = arith.constant dense<1.0> : tensor<3x1xf32>
// CALLER:     %x = tensor.cast %ones : tensor<3x1xf32> to tensor<?x?xf32>
// CALLER:     %n = arith.constant 3 : index
// CALLER:     %m = arith.constant COLUMNS : index
// CALLER:     %y:3 = call @main(%x, %n, %m)
// CALLER:         : (tensor<?x?xf32>, index, index) -> (tensor<?xf32>, index, tensor<?x?xf32>)
// CALLER:     %c0 = arith.constant 0 : index
// CALLER:     %first = tensor.extract %y#0[%c0] : tensor<?xf32>
// CALLER:     return %first : f32
// CALLER:   }
// CALLER: }
// DEFINE: %{run} = %mpirun -n 2 mlir-runner %t.llvm -e caller --shared-libs=%runtime 2>&1
// RUN: sed s/COLUMNS/2/ %t.caller | %{lower} -o %t.llvm
// RUN: %if mpi %{ %{run} | FileCheck %s --check-prefix=SUM %}
// SUM-COUNT-2: 2.000000e+00
// RUN: sed s/COLUMNS/3/ %t.caller | %{lower} -o %t.llvm
// RUN: %if mpi %{ not %{run} | FileCheck %s --check-prefix=UNFIT %}
// UNFIT: error: on rank 0, dimension 1 of an argument is 1, where the whole sizes make it 2
// RUN: sed s/COLUMNS/99999/ %t.caller | %{lower} -o %t.llvm
// RUN: %if mpi %{ not %{run} | FileCheck %s --check-prefix=LARGE %}
// LARGE: error: the program takes only sizes with arg0_1 <= 24576

// A rank holds half of the argument, which is 912 KiB here. Both sizes grow by one factor.
// RUN: %{plan} --memory-limit 1MiB | FileCheck %s --check-prefix=LARGEST
// LARGEST: autoshard.largest_sizes = {arg0_0 = 789 : i64, arg0_1 = 592 : i64}

!rows = tensor<?x?xf32>
!line = tensor<?xf32>
func.func @main(%x: !rows {autoshard.placement = "S(1)"})
    -> (!line {autoshard.placement = "S(0)"}, index, tensor<?x?xf32> {autoshard.placement = "S(1)"}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c0 : !rows
  %m = tensor.dim %x, %c1 : !rows
  %zeros = tensor.splat %zero[%n] : !line
  %sums = linalg.reduce { arith.addf } ins(%x : !rows) outs(%zeros : !line) dimensions = [1]
      {autoshard.placement = "P(sum)"}
  %count = tensor.dim %sums, %c0 : !line
  %flat = tensor.collapse_shape %x [[0, 1]] : !rows into !line
  %again = tensor.expand_shape %flat [[0, 1]] output_shape [%n, %m] : !line into !rows
  return %sums, %count, %again : !line, index, !rows
}
