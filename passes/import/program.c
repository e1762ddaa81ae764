// What the importer's stages share: errors, checked access to JSON, and making and matching nodes.

#include "passes/import/program.h"

#include <string.h>

enum { MAX_MESSAGE_BYTES = 600 };

void as_pt2_report(AsPt2Program *p, const char *hint, const char *format, ...) {
  if (p->failed)
    return;
  p->failed = true;
  va_list args;
  va_start(args, format);
  char *text = as_arena_vformat(&p->arena, format, args);
  va_end(args);
  if (p->subject)
    text = as_arena_format(&p->arena, "%s '%.200s': %s", p->subject_kind, p->subject, text);
  // Names come from the archive, and must not drive the terminal.
  for (char *c = text; *c; c++)
    if ((unsigned char)*c < ' ')
      *c = '?';
  as_diag_report(p->diag, AS_ERROR, p->path, "%.*s", MAX_MESSAGE_BYTES, text);
  if (hint)
    as_diag_hint(p->diag, "%s", hint);
}

void as_pt2_set_subject(AsPt2Program *p, const char *kind, const char *name) {
  p->subject_kind = kind;
  p->subject = name;
}

const AsJson *as_pt2_field(AsPt2Program *p, const AsJson *object, const char *key,
                           AsJsonType type) {
  const AsJson *field = as_json_get(object, key);
  if (as_json_is(field, type))
    return field;
  if (field)
    as_pt2_report(p, NULL, "'%s' is %s, but should be %s", key, as_json_type_name(field->type),
                  as_json_type_name(type));
  else
    as_pt2_report(p, NULL, "'%s' is missing", key);
  return NULL;
}

const char *as_pt2_string_field(AsPt2Program *p, const AsJson *object, const char *key) {
  const AsJson *field = as_pt2_field(p, object, key, AS_JSON_STRING);
  return field ? field->string : NULL;
}

const AsJson *as_pt2_variant(AsPt2Program *p, const AsJson *object) {
  if (as_json_is(object, AS_JSON_OBJECT) && object->count == 1)
    return object->items;
  as_pt2_report(p, NULL, "expected an object with one member, which names a kind of value");
  return NULL;
}

AsPt2Arg *as_pt2_node_arg(const AsPt2Node *node, const char *name) {
  for (int i = 0; i < node->arg_count; i++)
    if (strcmp(node->args[i].name, name) == 0)
      return &node->args[i];
  return NULL;
}

AsPt2Tensor *as_pt2_tensor_like(AsPt2Program *p, const AsPt2Tensor *like) {
  AsPt2Tensor *tensor = AS_NEW(&p->arena, AsPt2Tensor, 1);
  *tensor =
      (AsPt2Tensor){like->dtype, like->rank, like->sizes, like->formulas, .dynamic = like->dynamic};
  return tensor;
}

AsPt2Tensor *as_pt2_append(AsPt2Program *p, const char *op, AsPt2Origin origin,
                           const AsPt2Tensor *like, const AsPt2Arg *args, int arg_count) {
  AsPt2Node *node = AS_NEW(&p->arena, AsPt2Node, 1);
  *node = (AsPt2Node){.op = op, .origin = origin, .arg_count = arg_count, .result_count = 1};
  node->args = as_arena_copy(&p->arena, args, arg_count, sizeof *args);
  node->results = AS_NEW(&p->arena, AsPt2Tensor *, 1);
  node->results[0] = as_pt2_tensor_like(p, like);
  *AS_PUSH(&p->arena, &p->nodes) = node;
  return node->results[0];
}

AsPt2Tensor *as_pt2_append_with_list(AsPt2Program *p, const char *op, AsPt2Origin origin,
                                     const AsPt2Tensor *like, AsPt2Tensor *self, const char *name,
                                     const int64_t *list) {
  AsPt2Arg *items = AS_NEW(&p->arena, AsPt2Arg, like->rank);
  for (int d = 0; d < like->rank; d++) {
    items[d] = as_pt2_int_arg(NULL, list[d]);
    items[d].formula = list == like->sizes && like->formulas ? like->formulas[d] : NULL;
  }
  AsPt2Arg args[] = {as_pt2_tensor_arg("self", self),
                     {.name = name, .kind = AS_PT2_LIST, .items = items, .count = like->rank}};
  return as_pt2_append(p, op, origin, like, args, AS_COUNT(args));
}

AsPt2Tensor *as_pt2_append_cast(AsPt2Program *p, AsPt2Tensor *value, AsDtype dtype,
                                AsPt2Origin origin) {
  if (value->dtype == dtype)
    return value;
  AsPt2Arg args[] = {as_pt2_tensor_arg("self", value),
                     {.name = "dtype", .kind = AS_PT2_DTYPE, .dtype = dtype}};
  AsPt2Tensor *cast = as_pt2_append(p, "aten._to_copy", origin, value, args, AS_COUNT(args));
  cast->dtype = dtype;
  return cast;
}

AsPt2Tensor *as_pt2_append_number(AsPt2Program *p, AsPt2Tensor *number, AsPt2Origin origin) {
  AsPt2Arg args[] = {as_pt2_tensor_arg("s", number),
                     {.name = "dtype", .kind = AS_PT2_DTYPE, .dtype = number->dtype},
                     {.name = "device", .kind = AS_PT2_SYMBOL, .string = "device"}};
  return as_pt2_append(p, "aten.scalar_tensor", origin, &(AsPt2Tensor){.dtype = number->dtype},
                       args, AS_COUNT(args));
}

bool as_pt2_same_shape(const AsPt2Tensor *a, const AsPt2Tensor *b) {
  return a->rank == b->rank && a->dynamic == b->dynamic &&
         (a->rank == 0 || memcmp(a->sizes, b->sizes, a->rank * sizeof *a->sizes) == 0);
}

int64_t as_pt2_element_count(const AsPt2Tensor *tensor) {
  int64_t count = 1;
  for (int d = 0; d < tensor->rank; d++)
    count *= tensor->sizes[d];
  return count;
}

bool as_pt2_visit_tensors(AsPt2Arg *args, int count, AsPt2Visit *visit, void *context) {
  for (AsPt2Arg *arg = args; arg < args + count; arg++) {
    if (arg->kind == AS_PT2_TENSOR && !visit(context, &arg->tensor))
      return false;
    if (arg->kind == AS_PT2_LIST && !as_pt2_visit_tensors(arg->items, arg->count, visit, context))
      return false;
  }
  return true;
}

bool as_pt2_op_in(const char *op, const char *list) {
  if (strncmp(op, "aten.", 5) != 0)
    return false;
  op += 5;
  for (const char *word = list; word;) {
    size_t same = 0;
    while (op[same] && op[same] == word[same])
      same++;
    bool word_ends = word[same] == ' ' || !word[same];
    if (word[same] == '*' || (word_ends && (!op[same] || op[same] == '.')))
      return true;
    word = strchr(word, ' ');
    word = word ? word + 1 : NULL;
  }
  return false;
}
