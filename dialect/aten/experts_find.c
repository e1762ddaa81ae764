// Follows each sort of a vector of integers through the graph. It is one of experts if its counts
// become the offsets of grouped products, and if all else that is done in its order would come out
// the same in any other, once it is put back.

#include "dialect/aten/experts.h"
#include "dialect/aten/microbatch/microbatch.h"

typedef struct {
  AsSorts *sorts;
  const AsGraph *graph;
  int *sorted_by; // by value: 1 + the op that sorts it
  bool *broken;   // by sort
} Finder;

static bool is_op(const Finder *f, int index, const char *names) {
  return index != AS_NONE && as_aten_is_among(f->sorts->sources[index], names);
}

static const AsShape *shape_of(const Finder *f, int value) {
  return &f->graph->values[value].layouts->shape;
}

// The value behind views that change nothing.
static int skip_aliases(const Finder *f, int value) {
  for (int op; is_op(f, op = f->graph->values[value].op, "alias detach expand view _unsafe_view") &&
               as_shape_same_sizes(shape_of(f, value), shape_of(f, f->graph->ops[op].operands[0]));)
    value = f->graph->ops[op].operands[0];
  return value;
}

static int maker_of(const Finder *f, int value) {
  return f->graph->values[skip_aliases(f, value)].op;
}

static bool is_wide_cast(const Finder *f, int index) {
  return is_op(f, index, "_to_copy to.dtype") &&
         as_dtypes[shape_of(f, f->graph->ops[index].first_result)->dtype].bytes >= 4;
}

static bool is_zeros(const Finder *f, int value) {
  return is_op(f, maker_of(f, value), "zeros new_zeros zeros_like");
}

static bool is_positions(const Finder *f, int value) {
  return is_op(f, maker_of(f, value), "arange");
}

static bool sorts_vector(const Finder *f, int index) {
  const AsOp *op = &f->graph->ops[index];
  return is_op(f, index, "sort sort.stable argsort argsort.stable") && !op->no_rule &&
         shape_of(f, op->operands[0])->rank == 1 &&
         (shape_of(f, op->operands[0])->dtype == AS_I64 ||
          shape_of(f, op->operands[0])->dtype == AS_I32) &&
         !as_aten_integer(f->sorts->sources[index], "descending", false);
}

static bool is_order(AsSortedValue value) {
  return value.kind == AS_SORT_INDICES && value.divisor == 1;
}

static void follow_sort(Finder *f, int index) {
  const AsOp *op = &f->graph->ops[index];
  AsSortedValue operand = f->sorts->values[op->operands[0]];
  AsSortedValue *last = &f->sorts->values[as_op_end_of_results(op) - 1];
  if (is_order(operand)) {
    *last = (AsSortedValue){AS_SORT_INVERSE, operand.sort};
    return;
  }
  if (op->rule->result_count > 1)
    last[-1] = (AsSortedValue){AS_SORTED, index, 0, op->first_result, .is_numbers = true};
  *last = (AsSortedValue){AS_SORT_INDICES, index, .divisor = 1};
  f->sorts->ops[index] = (AsSortedOp){AS_SORTS, index, .offsets = AS_NONE};
  f->sorted_by[op->operands[0]] = 1 + index;
}

// Whether operand 1 is the op's one index, into dimension 0 of operand 0.
static bool indexes_rows(const Finder *f, int index, int operand_count) {
  MlirOperation source = f->sorts->sources[index];
  MlirAttribute indices = as_op_get(source, "indices");
  const AsOp *op = &f->graph->ops[index];
  if (op->rule->operand_count != operand_count || shape_of(f, op->operands[1])->rank != 1)
    return false;
  if (mlirAttributeIsNull(indices))
    return as_aten_dim(source, "dim", 0, shape_of(f, op->operands[0])->rank) == 0 &&
           as_attribute_real(as_op_get(source, "alpha"), 1) == 1;
  return as_attribute_count(indices) == 1 &&
         as_aten_reference(mlirArrayAttrGetElement(indices, 0)) == 1;
}

// `by` are indices between the rows of `plain` and the sorted ones of `sorted`. One of those two is
// operand `source`, and the other the result.
static bool move_rows(Finder *f, int index, AsSortedValue by, bool takes, int source) {
  const AsOp *op = &f->graph->ops[index];
  int from = op->operands[source], to = op->first_result;
  int64_t repeats = by.kind == AS_SORT_INDICES ? by.divisor : 1;
  AsShape repeated = *shape_of(f, takes ? from : to);
  repeated.sizes[0] *= repeats;
  AsSortedValue had = f->sorts->values[from];
  if (repeated.rank == 0 || repeated.sizes[0] != shape_of(f, op->operands[1])->sizes[0] ||
      memcmp(&repeated, shape_of(f, takes ? to : from), sizeof repeated) != 0 ||
      (!takes && (had.kind != AS_SORTED || had.sort != by.sort || had.dim != 0)) ||
      (takes && had.kind == AS_SORTED))
    return false;
  f->sorts->ops[index] = (AsSortedOp){takes ? AS_TAKES_ROWS : AS_PUTS_ROWS, by.sort, from, repeats};
  if (takes)
    f->sorts->values[to] =
        (AsSortedValue){AS_SORTED, by.sort, 0, to, .is_numbers = f->sorted_by[from] == 1 + by.sort};
  return true;
}

static bool follow_indices(Finder *f, int index) {
  const AsOp *op = &f->graph->ops[index];
  if (op->rule->operand_count < 2)
    return false;
  AsSortedValue by = f->sorts->values[op->operands[1]];
  if (by.kind != AS_SORT_INDICES && by.kind != AS_SORT_INVERSE)
    return false;
  if (is_op(f, index, "index.Tensor index_select") && indexes_rows(f, index, 2))
    return move_rows(f, index, by, by.kind == AS_SORT_INDICES, 0);
  if (!is_op(f, index, "index_put index_copy index_add") || !indexes_rows(f, index, 3) ||
      f->sorts->values[op->operands[0]].kind == AS_SORTED)
    return false;
  bool adds =
      is_op(f, index, "index_add") || as_aten_integer(f->sorts->sources[index], "accumulate", 0);
  if (adds ? !is_zeros(f, op->operands[0]) : by.kind == AS_SORT_INDICES && by.divisor > 1)
    return false;
  if (is_order(by) && is_positions(f, op->operands[2]) &&
      as_shape_same_sizes(shape_of(f, op->operands[0]), shape_of(f, op->operands[1])) &&
      as_shape_same_sizes(shape_of(f, op->operands[2]), shape_of(f, op->operands[1]))) {
    f->sorts->values[op->first_result] = (AsSortedValue){AS_SORT_INVERSE, by.sort};
    return true;
  }
  return move_rows(f, index, by, by.kind == AS_SORT_INVERSE, 2);
}

// The sort whose numbers a histogram counts, a bin for each; or AS_NONE.
static int find_counted(const Finder *f, int index) {
  MlirOperation source = f->sorts->sources[index];
  const AsOp *op = &f->graph->ops[index];
  if (!is_op(f, index, "histc") || shape_of(f, op->first_result)->rank != 1)
    return AS_NONE;
  int64_t bins = shape_of(f, op->first_result)->sizes[0];
  if (bins < 2 || as_attribute_real(as_op_get(source, "min"), 0) != 0 ||
      as_attribute_real(as_op_get(source, "max"), 0) != (double)(bins - 1))
    return AS_NONE;
  int value = op->operands[0];
  while (is_wide_cast(f, f->graph->values[value].op))
    value = f->graph->ops[f->graph->values[value].op].operands[0];
  return f->sorts->values[value].is_numbers ? f->sorts->values[value].sort
                                            : f->sorted_by[value] - 1;
}

// Follows what is made from the order or from the counts alone.
static void follow_numbers(Finder *f, int index) {
  const AsOp *op = &f->graph->ops[index];
  MlirOperation source = f->sorts->sources[index];
  if (op->rule->operand_count != 1 || op->rule->result_count != 1)
    return;
  AsSortedValue from = f->sorts->values[op->operands[0]], *to = &f->sorts->values[op->first_result];
  const char *mode =
      as_attribute_string(as_op_get(source, "rounding_mode"), f->graph->machine->arena);
  int64_t divisor = as_aten_integer(source, "other", 0);
  if (find_counted(f, index) != AS_NONE)
    *to = (AsSortedValue){AS_SORT_COUNTS, find_counted(f, index)};
  else if (from.kind == AS_SORT_COUNTS && is_op(f, index, "cumsum"))
    *to = (AsSortedValue){AS_SORT_OFFSETS, from.sort};
  else if (is_order(from) && divisor > 0 && divisor <= AS_MAX_RANKS &&
           (is_op(f, index, "floor_divide floor_divide.Scalar") ||
            (mode && is_op(f, index, "div.Tensor_mode div.Scalar_mode"))))
    *to = (AsSortedValue){AS_SORT_INDICES, from.sort, .divisor = divisor};
  else if (from.kind > AS_SORTED &&
           (is_wide_cast(f, index) || skip_aliases(f, op->first_result) != op->first_result))
    *to = from;
}

static bool follow_product(Finder *f, int index) {
  const AsOp *op = &f->graph->ops[index];
  if (as_aten_find_row(as_op_name(f->sorts->sources[index])) != as_aten_grouped_rows ||
      op->no_rule || op->rule->operand_count != 3)
    return false;
  const AsSortedValue *values = f->sorts->values;
  AsSortedValue left = values[op->operands[0]], right = values[op->operands[1]],
                offsets = values[op->operands[2]];
  bool sums = shape_of(f, op->operands[1])->rank == 2;
  if (offsets.kind != AS_SORT_OFFSETS || left.kind != AS_SORTED || left.sort != offsets.sort ||
      shape_of(f, op->operands[0])->rank != 2 || left.dim != sums || values[left.rows].dim != 0 ||
      shape_of(f, op->operands[0])->dtype != shape_of(f, op->first_result)->dtype ||
      (sums ? right.kind != AS_SORTED || right.sort != left.sort || right.dim != 0 ||
                  values[right.rows].dim != 0
            : right.kind == AS_SORTED))
    return false;
  int *known = &f->sorts->ops[left.sort].offsets;
  if (*known != AS_NONE &&
      f->graph->values[*known].layouts != f->graph->values[op->operands[2]].layouts)
    return false;
  *known = op->operands[2];
  f->sorts->ops[index] = (AsSortedOp){sums ? AS_SUMS_OUTER : AS_MULTIPLIES, left.sort};
  if (!sums)
    f->sorts->values[op->first_result] = (AsSortedValue){AS_SORTED, left.sort, 0, op->first_result};
  return true;
}

static const AsOccurrence *find_occurrence(const AsRule *rule, int tensor, int factor, int dim) {
  for (int i = 0; i < rule->occurrences.count; i++) {
    const AsOccurrence *at = &rule->occurrences.items[i];
    if (at->tensor == tensor && (at->factor == factor || at->dim == dim))
      return at;
  }
  return NULL;
}

// The sorted dimension must be one factor, which no other operand has and no offset tells apart.
static bool follow_rows(Finder *f, int index, int operand) {
  const AsOp *op = &f->graph->ops[index];
  const AsRule *rule = op->rule;
  AsSortedValue first = f->sorts->values[op->operands[operand]];
  const AsOccurrence *found = find_occurrence(rule, operand, AS_NONE, first.dim);
  if (!found || found->factor < 0 || rule->factors[found->factor].contiguous)
    return false;
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    const AsOccurrence *at = find_occurrence(rule, tensor, found->factor, AS_NONE);
    AsSortedValue *value = &f->sorts->values[as_op_value(op, tensor)];
    if (at && rule->factors[at->factor].size != as_rule_shape(rule, tensor)->sizes[at->dim])
      return false;
    if (tensor >= rule->operand_count && at)
      *value = (AsSortedValue){AS_SORTED, first.sort, at->dim, as_op_value(op, tensor)};
    else if (tensor >= rule->operand_count
                 ? rule->tensors[tensor].complete || rule->factors[found->factor].complete
             : at ? value->kind != AS_SORTED || value->sort != first.sort || value->dim != at->dim
                  : value->kind == AS_SORTED)
      return false;
  }
  bool transposes =
      is_op(f, index, "t transpose.int permute") && shape_of(f, op->first_result)->rank == 2;
  if (transposes || skip_aliases(f, op->first_result) != op->first_result)
    f->sorts->values[op->first_result].rows = first.rows;
  f->sorts->ops[index] = (AsSortedOp){AS_BY_ROW, first.sort};
  return true;
}

static void follow_op(Finder *f, int index) {
  const AsOp *op = &f->graph->ops[index];
  int sorted = AS_NONE;
  for (int i = op->rule->operand_count - 1; i >= 0; i--)
    sorted = f->sorts->values[op->operands[i]].kind == AS_SORTED ? i : sorted;
  if (sorted == AS_NONE && sorts_vector(f, index)) {
    follow_sort(f, index);
    return;
  }
  if (op->border == AS_NO_BORDER && op->rule->result_count > 0 &&
      as_aten_reads_only_types(f->sorts->sources[index]))
    return;
  bool understood = !op->border && (follow_indices(f, index) || follow_product(f, index));
  if (!understood && sorted != AS_NONE && find_counted(f, index) != AS_NONE) {
    f->sorts->ops[index] = (AsSortedOp){AS_BY_ROW, find_counted(f, index)};
    understood = true;
  }
  if (!understood && sorted != AS_NONE && !op->border)
    understood = follow_rows(f, index, sorted);
  if (!op->border)
    follow_numbers(f, index);
  bool is_placed = op->loop.number || as_op_has(f->sorts->sources[index], AS_ATTR_PLACEMENT);
  for (int i = 0; (!understood || is_placed) && i < op->rule->operand_count; i++)
    if (f->sorts->values[op->operands[i]].kind == AS_SORTED)
      f->broken[f->sorts->values[op->operands[i]].sort] = true;
}

bool as_sorts_find(AsSorts *sorts, AsArena *arena) {
  const AsGraph *graph = sorts->graph;
  sorts->values = AS_NEW(arena, AsSortedValue, graph->value_count);
  sorts->ops = AS_NEW(arena, AsSortedOp, graph->op_count);
  Finder f = {sorts, graph, AS_NEW(arena, int, graph->value_count),
              AS_NEW(arena, bool, graph->op_count)};
  int first = 0;
  while (first < graph->op_count && (graph->ops[first].border || !sorts_vector(&f, first)))
    first++;
  for (int index = first; index < graph->op_count; index++)
    follow_op(&f, index);
  for (const AsOutput *out = graph->outputs; out < graph->outputs + graph->output_count; out++)
    if (sorts->values[out->value].kind == AS_SORTED)
      f.broken[sorts->values[out->value].sort] = true;
  bool any = false;
  for (int index = first; index < graph->op_count; index++) {
    AsSortedOp *op = &sorts->ops[index];
    op->offsets = op->role != AS_SORTS || f.broken[index] ? AS_NONE : op->offsets;
    any |= op->offsets != AS_NONE;
  }
  return any;
}
