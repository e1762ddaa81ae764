// Names each value after what it holds. An argument has its own name, and a result of an op those
// of its module and its op. A view or a resharded copy is named after the original, and the terms
// of a gradient after the argument. Names need not differ: each function numbers those that clash.

#include "passes/emit/python/source.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST_NAME = 60 };

size_t as_py_layer_length(const char *path, size_t end) {
  size_t length = 0;
  for (size_t at = 0, size; at < end; at += size + 1) {
    size = strcspn(path + at, ".");
    if (size && at + size <= end && strspn(path + at, "0123456789") == size)
      length = at + size;
  }
  return length;
}

// Keeps letters and digits, with one underscore between their runs.
static const char *as_identifier(const char *text, AsArena *arena) {
  char *name = AS_NEW(arena, char, LONGEST_NAME + 2);
  int length = 0;
  for (const char *c = text; *c && length < LONGEST_NAME; c++)
    if (isascii(*c) && isalnum((unsigned char)*c))
      name[length++] = *c;
    else if (length && name[length - 1] != '_')
      name[length++] = '_';
  if (length && name[length - 1] == '_')
    name[length - 1] = '\0';
  return !*name || isalpha((unsigned char)*name) ? name : as_arena_format(arena, "v%s", name);
}

// Where the part of `path` that ends at `end` starts.
static size_t find_part(const char *path, size_t end) {
  while (end && path[end - 1] != '.')
    end--;
  return end;
}

// "model.layers.5.mlp.up_proj" and "mm" give "layers_5_" and "up_proj_mm".
AsPyVariable as_py_name_after(const char *path, const char *word, AsArena *arena) {
  path = path ? path : "";
  size_t length = strlen(path), end = as_py_layer_length(path, length), start = end;
  for (size_t outer = end; outer; outer = as_py_layer_length(path, start))
    start = find_part(path, outer);
  start = find_part(path, start ? start - 1 : 0);
  const char *layer = as_identifier(as_arena_string(arena, path + start, end - start), arena);
  const char *last = end == length ? "" : path + find_part(path, length);
  const char *stem = as_identifier(as_arena_format(arena, "%s_%s", last, word), arena);
  return (AsPyVariable){*layer ? as_arena_format(arena, "%s_", layer) : "", *stem ? stem : "v"};
}

static AsPyVariable name_slot(const AsSlot *slot, AsArena *arena) {
  const char *name = slot->names.items[0];
  size_t last = find_part(name, strlen(name));
  return as_py_name_after(as_arena_string(arena, name, last ? last - 1 : 0), name + last, arena);
}

static AsPyVariable with_suffix(AsPyVariable original, const char *suffix, AsArena *arena) {
  bool has_room = strlen(original.stem) < LONGEST_NAME && !strstr(original.stem, suffix);
  return (AsPyVariable){original.layer, has_room
                                            ? as_arena_format(arena, "%s%s", original.stem, suffix)
                                            : original.stem};
}

// "aten.add.Tensor" gives "add", and "aten._scaled_dot_product_flash_attention" "attention".
static const char *name_op(MlirOperation op, AsArena *arena) {
  enum { LONGEST_WORD = 24 };
  const char *name = as_ref_copy(as_op_name(op), arena), *dot = strchr(name, '.');
  name = dot ? dot + 1 : name;
  name += strncmp(name, "local.", strlen("local.")) == 0 ? strlen("local.") : 0;
  char *word = as_arena_string(arena, name, strcspn(name, "."));
  if (strlen(word) > LONGEST_WORD && strstr(word, "attention"))
    return strstr(word, "backward") ? "attention_backward" : "attention";
  bool of_gradient = as_op_has(op, AS_ATTR_BACKWARD) && !as_op_has(op, AS_ATTR_RECOMPUTED);
  return of_gradient && !strstr(word, "backward") ? as_arena_format(arena, "grad_%s", word) : word;
}

static AsPyVariable name_result(const AsPySource *source, const AsProgramOp *op) {
  const AsProgram *program = &source->rank.program;
  if (op->hop || op->is_wait) {
    const AsProgramOp *launch = op->is_wait ? program->ops + op->first_member : op;
    const AsHopInfo *info = &as_hops[launch->hop->kind];
    const char *suffix = info->reduces                     ? "_reduced"
                         : info->gathers && info->scatters ? "_exchanged"
                         : info->gathers                   ? "_gathered"
                                                           : "_part";
    return with_suffix(source->variables.items[op->operands[0]], suffix, source->arena);
  }
  if (op->aliases || op->sends)
    return with_suffix(source->variables.items[op->operands[0]], op->sends ? "_sent" : "_view",
                       source->arena);
  MlirOperation original = as_source_op(op);
  return as_py_name_after(as_attribute_string(as_op_get(original, AS_ATTR_MODULE), source->arena),
                          name_op(original, source->arena), source->arena);
}

// Follows each result back through the ops that only move or accumulate it.
static void name_results(AsPySource *source) {
  const AsProgram *program = &source->rank.program;
  const AsSignature *signature = &source->rank.signature;
  for (int i = 0; i < signature->counts[AS_RESULT]; i++) {
    const AsSlot *slot = &signature->slots[AS_RESULT][i];
    if (slot->of < 0 || (slot->role != AS_GRADIENT && slot->role != AS_UPDATE))
      continue;
    AsPyVariable name = with_suffix(source->variables.items[slot->of],
                                    slot->role == AS_GRADIENT ? "_grad" : "_new", source->arena);
    for (int value = program->results[i].value; value >= program->argument_count;) {
      const AsProgramOp *op = &program->ops[program->values[value].producer];
      source->variables.items[value] = name;
      if (!as_only_moves_data(op) && !op->carried)
        break;
      name = with_suffix(name, "_term", source->arena);
      value = op->operands[0];
    }
  }
}

void as_py_name_values(AsPySource *source) {
  const AsProgram *program = &source->rank.program;
  for (int value = 0; value < program->value_count; value++) {
    int producer = program->values[value].producer;
    AsPyVariable variable =
        producer == AS_NONE
            ? name_slot(&source->rank.signature.slots[AS_ARGUMENT][value], source->arena)
            : name_result(source, &program->ops[producer]);
    *AS_PUSH(source->arena, &source->variables) = variable;
  }
  name_results(source);
  for (int value = 0; value < program->value_count; value++) {
    AsPyVariable *variable = &source->variables.items[value];
    int producer = program->values[value].producer;
    const AsProgramOp *op = producer == AS_NONE ? NULL : &program->ops[producer];
    variable->is_kept =
        !op || !mlirTypeIsAShaped(mlirValueGetType(as_source_value(program, value)));
    variable->is_carried = op && op->carried;
    variable->is_pending = op && op->bucket_size && !op->is_wait;
  }
}
