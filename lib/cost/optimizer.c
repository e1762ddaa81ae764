// Counts the bytes of optimizer state. Each optimizer is a row that lists the tensors torch.optim
// keeps for one parameter after a step, with default settings.

#include "lib/cost/optimizer.h"

#include "lib/support/input_limits.h"

#include <assert.h>
#include <string.h>
#include <strings.h>

// With AS_MAX_TENSOR_BYTES, this keeps the state of one parameter well inside 64 bits.
enum { MAX_OPTIMIZERS = 8 };

typedef struct {
  const char *name;
  int buffers;     // tensors of the parameter's shape
  int scalars;     // float32 scalars, such as `step`
  int temporaries; // of the parameter's shape, that a step makes for all parameters at once
  bool per_row;    // one value for each index of the first dimension
  bool factored;   // a row and a column for each matrix, or a buffer below two dimensions
  // It multiplies matrices, which DTensor cannot do in place if a dimension has fewer indices than
  // shards. Other parameters are left to AdamW.
  bool of_matrices;
} Optimizer;

static const Optimizer table[] = {
    {"none"},
    {"sgd"},
    {"momentum", .buffers = 1},
    {"adam", .buffers = 2, .scalars = 1, .temporaries = 1},
    {"adamw", .buffers = 2, .scalars = 1, .temporaries = 1},
    {"adagrad", .buffers = 1, .scalars = 1, .temporaries = 2},
    {"rowwise_adagrad", .per_row = true},
    {"adafactor", .factored = true, .scalars = 1, .temporaries = 1},
    {"rmsprop", .buffers = 1, .scalars = 1, .temporaries = 1},
    {"adadelta", .buffers = 2, .scalars = 1, .temporaries = 2},
    {"adamax", .buffers = 2, .scalars = 1, .temporaries = 2},
    {"asgd", .buffers = 1, .scalars = 3, .temporaries = 1},
    {"nadam", .buffers = 2, .scalars = 2, .temporaries = 2},
    {"radam", .buffers = 2, .scalars = 1, .temporaries = 1},
    {"rprop", .buffers = 2, .scalars = 1, .temporaries = 2},
    {"muon", .buffers = 1, .of_matrices = true, .temporaries = 1},
};

static_assert(AS_COUNT(table) <= AS_COUNT(((AsOptimizers *)0)->counts), "a count for each row");

static bool is_word(const char *text, size_t length, const char *word) {
  return strlen(word) == length && strncasecmp(text, word, length) == 0;
}

static int find_optimizer(const char *text, size_t length) {
  for (int i = 0; i < AS_COUNT(table); i++)
    if (is_word(text, length, table[i].name))
      return i;
  return -1;
}

static bool hint_at_names(AsDiag *diag) {
  const char *names = table[0].name;
  for (int i = 1; i < AS_COUNT(table); i++)
    names = as_arena_format(&diag->arena, "%s, %s", names, table[i].name);
  as_diag_hint(diag, "the optimizers are %s", names);
  as_diag_hint(diag, "join several with '+', and add fp32 or master for float32 state, as in "
                     "adam+master");
  return false;
}

bool as_optimizers_parse(AsOptimizers *optimizers, const char *text, const char *place,
                         AsDiag *diag) {
  AsOptimizers parsed = {0};
  int count = 0;
  for (const char *word = text; word;) {
    size_t length = strcspn(word, "+");
    int index = find_optimizer(word, length);
    if (index >= 0) {
      if (++count > MAX_OPTIMIZERS)
        return as_diag_error(diag, place, "a parameter can have at most %d optimizers",
                             MAX_OPTIMIZERS);
      parsed.counts[index]++;
    } else if (is_word(word, length, "fp32")) {
      parsed.float32_state = true;
    } else if (is_word(word, length, "master")) {
      parsed.float32_state = parsed.master_weights = true;
    } else if (is_word(word, length, "fused")) {
      parsed.fused = true;
    } else if (is_word(word, length, "whole")) {
      parsed.whole = true;
    } else {
      as_diag_report(diag, AS_ERROR, place, "unknown optimizer '%.*s'", (int)AS_MIN(length, 80),
                     word);
      return hint_at_names(diag);
    }
    word = word[length] ? word + length + 1 : NULL;
  }
  if (count == 0) {
    as_diag_report(diag, AS_ERROR, place, "'%s' modifies an optimizer, but names none", text);
    return hint_at_names(diag);
  }
  *optimizers = parsed;
  return true;
}

// The elements of a tensor without dimension `skipped`. Only an empty tensor can reach the cap.
static int64_t count_elements(int rank, const int64_t *sizes, int skipped) {
  int64_t count = 1;
  for (int d = 0; d < rank; d++)
    if (d != skipped &&
        (__builtin_mul_overflow(count, sizes[d], &count) || count > AS_MAX_TENSOR_BYTES))
      count = AS_MAX_TENSOR_BYTES;
  return count;
}

static int64_t count_state(const Optimizer *optimizer, int rank, const int64_t *sizes) {
  int64_t elements = count_elements(rank, sizes, -1);
  if (optimizer->per_row)
    return rank > 0 ? count_elements(1, sizes, -1) : 1;
  if (optimizer->factored && rank >= 2)
    return count_elements(rank, sizes, rank - 1) + count_elements(rank, sizes, rank - 2);
  return optimizer->factored ? elements : optimizer->buffers * elements;
}

int64_t as_optimizers_state_bytes(const AsOptimizers *optimizers, AsDtype dtype, int rank,
                                  const int64_t *local_sizes) {
  const int float32_bytes = as_dtypes[AS_F32].bytes;
  bool is_narrow = as_dtypes[dtype].bytes < float32_bytes;
  int state_bytes = is_narrow && optimizers->float32_state ? float32_bytes : as_dtypes[dtype].bytes;

  int64_t bytes = 0;
  if (is_narrow && optimizers->master_weights)
    bytes = count_elements(rank, local_sizes, -1) * float32_bytes;
  for (int i = 0; i < AS_COUNT(table); i++) {
    if (!optimizers->counts[i])
      continue;
    const Optimizer *optimizer =
        &table[table[i].of_matrices && rank != 2 ? find_optimizer("adamw", strlen("adamw")) : i];
    bytes += optimizers->counts[i] * (count_state(optimizer, rank, local_sizes) * state_bytes +
                                      optimizer->scalars * float32_bytes);
  }
  return bytes;
}

int64_t as_optimizers_temporary_bytes(const AsOptimizers *optimizers, const AsShape *local) {
  int count = 0, element_bytes = as_dtypes[local->dtype].bytes;
  for (int i = 0; i < AS_COUNT(table) && !optimizers->fused; i++)
    count = AS_MAX(count, optimizers->counts[i] ? table[i].temporaries : 0);
  if (optimizers->float32_state)
    element_bytes = AS_MAX(element_bytes, as_dtypes[AS_F32].bytes);
  return count_elements(local->rank, local->sizes, -1) * count * element_bytes;
}

bool as_optimizers_can_step(const AsOptimizers *optimizers, const AsPlacement *placement,
                            const AsMesh *mesh, const AsShape *shape) {
  bool of_matrices = false;
  for (int i = 0; i < AS_COUNT(table); i++)
    of_matrices |= optimizers->counts[i] && table[i].of_matrices && shape->rank == 2;
  for (int dim = 0; dim < shape->rank; dim++) {
    AsAxes axes = as_placement_dim_axes(placement, dim);
    int shards = as_mesh_group_size(mesh, axes & ~as_placement_owned_axes(placement));
    if ((optimizers->whole && axes) || (of_matrices && shards > AS_MAX(shape->sizes[dim], 1)))
      return false;
  }
  return true;
}

int64_t as_optimizers_summed_bytes(const AsOptimizers *optimizers, int rank,
                                   const int64_t *local_sizes, int dim) {
  int64_t count = 0;
  for (int i = 0; i < AS_COUNT(table); i++)
    if (table[i].per_row && dim > 0)
      count += optimizers->counts[i] * count_elements(1, local_sizes, -1);
    else if (table[i].factored && rank >= 2 && dim >= rank - 2)
      count += optimizers->counts[i] * count_elements(rank, local_sizes, dim);
  return count * as_dtypes[AS_F32].bytes;
}
