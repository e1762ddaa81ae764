// Stock mlir-opt, with no plugin, takes the per-rank program to LLVM.

// RUN: %mlir-opt %s --load-pass-plugin=%plugin -o %t.calls.mlir \
// RUN:   --pass-pipeline='builtin.module(autoshard-pipeline{mesh=x=2},autoshard-to-calls)'
// RUN: FileCheck %s --check-prefix=CALLS --implicit-check-not='"autoshard.' < %t.calls.mlir
// RUN: mlir-opt %t.calls.mlir -o %t.llvm.mlir --convert-elementwise-to-linalg \
// RUN:   --one-shot-bufferize='bufferize-function-boundaries allow-return-allocs-from-loops function-boundary-type-conversion=identity-layout-map' \
// RUN:   --buffer-deallocation-pipeline --convert-bufferization-to-memref --convert-linalg-to-loops \
// RUN:   --expand-strided-metadata --lower-affine --convert-scf-to-cf --convert-to-llvm \
// RUN:   --reconcile-unrealized-casts
// RUN: mlir-translate --mlir-to-llvmir %t.llvm.mlir | FileCheck %s --check-prefix=LLVM

// CALLS-LABEL: func.func @main
// CALLS:         call @autoshard.local_size
// CALLS:         scf.for
// CALLS:           call @autoshard.all_reduce
// CALLS:       func.func private @autoshard_hop_float32(memref<*xi8>, memref<*xf32>, memref<*xf32>)
// LLVM:        define float @main()
// LLVM:        call void @autoshard_hop_float32

// Each rank prints three times the sum of 0 to 4, of which it holds only three terms or two.
// RUN: %if mpi %{ %mpirun -n 2 mlir-runner %t.llvm.mlir --shared-libs=%runtime \
// RUN:   | FileCheck %s --check-prefix=SUM %}
// SUM-COUNT-2: 3.000000e+01
// RUN: %if mpi %{ not %mpirun -n 1 mlir-runner %t.llvm.mlir --shared-libs=%runtime 2>&1 \
// RUN:   | FileCheck %s --check-prefix=RANKS %}
// RANKS: error: the mesh x=2 has 2 ranks, and this job has 1

// Our passes leave the result alone, and take neither a whole program nor launches.
// RUN: autoshard-opt %t.calls.mlir --autoshard-pipeline --autoshard-to-calls | grep . > %t.again.mlir
// RUN: grep . %t.calls.mlir | diff - %t.again.mlir
// RUN: not autoshard-opt %s --mesh x=2 --autoshard-to-calls 2>&1 | FileCheck %s --check-prefix=WHOLE
// RUN: not autoshard-opt %s --mesh x=2 --autoshard-pipeline --autoshard-lower --autoshard-to-calls 2>&1 \
// RUN:   | FileCheck %s --check-prefix=LOWERED
// WHOLE:   error: this function is not a per-rank program yet
// LOWERED: error: a launch has no form in calls

func.func @main() -> f32 {
  %empty = tensor.empty() : tensor<5xf32>
  %terms = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%empty : tensor<5xf32>) attrs = {autoshard.placement = "S(0)"} {
  ^bb0(%unused: f32):
    %index = linalg.index 0 : index
    %integer = arith.index_cast %index : index to i32
    %term = arith.sitofp %integer : i32 to f32
    linalg.yield %term : f32
  } -> tensor<5xf32>
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %zero = arith.constant dense<0.0> : tensor<f32>
  %total = scf.for %i = %c0 to %c3 step %c1 iter_args(%sum = %zero) -> tensor<f32> {
    %more = linalg.reduce { arith.addf } ins(%terms : tensor<5xf32>) outs(%sum : tensor<f32>)
        dimensions = [0] {autoshard.placement = "P(sum)"}
    scf.yield %more : tensor<f32>
  } {autoshard.placement = "R"}
  %result = tensor.extract %total[] : tensor<f32>
  return %result : f32
}
