// Turns the archive's tagged values into arguments, and its tensor descriptions into tensors. A
// symbolic scalar or size has a formula, and a hint, the value it had for the example inputs, so
// the nodes that compute it need not run. One that depends on data has no hint: see dynamic.c.

#include "passes/import/values.h"

#include "lib/support/input_limits.h"
#include "passes/import/sizes.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
  const AsJson *description;
  AsPt2Tensor *tensor; // NULL until it is defined
} Name;

static bool is(const AsJson *variant, const char *tag) {
  return strcmp(variant->key, tag) == 0;
}

static bool expect(AsPt2Program *p, const AsJson *value, AsJsonType type) {
  return value->type == type ||
         as_pt2_error(p, "found %s where %s should be", as_json_type_name(value->type),
                      as_json_type_name(type));
}

static bool read_dtype(AsPt2Program *p, const AsJson *code, AsDtype *dtype) {
  static const int codes[AS_DTYPE_COUNT] = {
      [AS_U8] = 1,    [AS_I8] = 2,    [AS_I16] = 3,  [AS_I32] = 4,     [AS_I64] = 5,
      [AS_F16] = 6,   [AS_F32] = 7,   [AS_F64] = 8,  [AS_C64] = 10,    [AS_C128] = 11,
      [AS_BOOL] = 12, [AS_BF16] = 13, [AS_U16] = 28, [AS_F8E4M3] = 29, [AS_F8E5M2] = 30,
      [AS_U32] = 34,  [AS_U64] = 35,
  };
  if (!code || !expect(p, code, AS_JSON_INTEGER))
    return false;
  for (*dtype = 0; *dtype < AS_DTYPE_COUNT; ++*dtype)
    if (codes[*dtype] == code->integer)
      return true;
  return as_pt2_error(p, "element type %" PRId64 " of the export schema is not supported",
                      code->integer);
}

static bool read_layout(AsPt2Program *p, const AsJson *code) {
  enum { STRIDED = 7 };
  return expect(p, code, AS_JSON_INTEGER) &&
         (code->integer == STRIDED || as_pt2_error(p, "only dense tensors are supported"));
}

static bool read_memory_format(AsPt2Program *p, const AsJson *code, const char **name) {
  static const char *const names[] = {"contiguous_format", "channels_last", "channels_last_3d",
                                      "preserve_format"};
  if (!expect(p, code, AS_JSON_INTEGER))
    return false;
  if (code->integer < 1 || code->integer > AS_COUNT(names))
    return as_pt2_error(p, "memory format %" PRId64 " is unknown", code->integer);
  *name = names[code->integer - 1];
  return true;
}

// JSON has no infinity or NaN, so the archive spells them as strings.
static bool read_real(AsPt2Program *p, const AsJson *json, double *real) {
  const char *word = as_json_is(json, AS_JSON_STRING) ? json->string : "";
  if (as_json_is(json, AS_JSON_REAL))
    *real = json->real;
  else if (as_json_is(json, AS_JSON_INTEGER))
    *real = (double)json->integer;
  else if (strcmp(word, "Infinity") == 0 || strcmp(word, "-Infinity") == 0)
    *real = word[0] == '-' ? -INFINITY : INFINITY;
  else if (strcmp(word, "NaN") == 0)
    *real = NAN;
  else
    return as_pt2_error(p, "expected a number");
  return true;
}

// PyTorch names the symbols that depend on data u0, u1... and zuf0, zuf1...
static bool depends_on_data(const AsJson *scalar) {
  const AsJson *expression = as_json_get(scalar, "as_expr");
  const AsJson *text = as_json_get(expression, "expr_str"), *hint = as_json_get(expression, "hint");
  return as_json_is(text, AS_JSON_STRING) &&
         (!hint || hint->type == AS_JSON_NULL || strstr(text->string, "Symbol('u") ||
          strstr(text->string, "Symbol('zuf"));
}

// Reads a literal, or the hint of a symbolic expression. `name` is what it belongs to.
static bool read_example(AsPt2Program *p, const AsJson *json, const char *name, AsPt2Arg *arg) {
  const AsJson *v = as_pt2_variant(p, json);
  if (depends_on_data(json))
    return as_pt2_error(p, "'%s' depends on data, but no node computes it", name);
  if (v && is(v, "as_expr"))
    v = as_pt2_variant(p, as_json_get(v, "hint"));
  if (!v)
    return false;
  if (is(v, "as_int") && v->type == AS_JSON_INTEGER) {
    arg->kind = AS_PT2_INT;
    arg->integer = v->integer;
  } else if (is(v, "as_bool") && v->type == AS_JSON_BOOL) {
    arg->kind = AS_PT2_BOOL;
    arg->integer = v->boolean;
  } else if (is(v, "as_float")) {
    arg->kind = AS_PT2_FLOAT;
    return read_real(p, v, &arg->real);
  } else {
    return as_pt2_error(p, "'%s' has a malformed size or value", name);
  }
  return true;
}

static bool read_scalar(AsPt2Program *p, const AsJson *json, const char *name, AsPt2Arg *arg) {
  const AsJson *expression = as_json_get(json, "as_expr");
  if (!read_example(p, json, name, arg))
    return false;
  if (expression && arg->kind == AS_PT2_INT)
    arg->formula = as_pt2_read_formula(p, expression, arg->integer);
  else if (expression)
    as_pt2_fix_sizes(p, "it computes a number other than an integer from them");
  return true;
}

static const AsFormula **read_formulas(AsPt2Program *p, const AsJson *list, const int64_t *sizes) {
  const AsFormula **formulas = NULL;
  for (int i = 0; i < list->count; i++) {
    const AsJson *expression = as_json_get(&list->items[i], "as_expr");
    if (!expression || depends_on_data(&list->items[i]))
      continue;
    formulas = formulas ? formulas : AS_NEW(&p->arena, const AsFormula *, list->count);
    formulas[i] = as_pt2_read_formula(p, expression, sizes[i]);
  }
  return formulas;
}

static const int64_t *read_extents(AsPt2Program *p, const AsJson *list, const char *name,
                                   bool *dynamic) {
  int64_t *extents = AS_NEW(&p->arena, int64_t, list->count);
  for (int i = 0; i < list->count; i++) {
    AsPt2Arg extent = as_pt2_int_arg(NULL, 1);
    if (depends_on_data(&list->items[i]))
      *dynamic = true;
    else if (!read_example(p, &list->items[i], name, &extent))
      return NULL;
    if (extent.kind != AS_PT2_INT || extent.integer < 0) {
      as_pt2_report(p, NULL, "the %s of '%s' must be integers, and not negative", list->key, name);
      return NULL;
    }
    extents[i] = extent.integer;
  }
  return extents;
}

// Returns -1 if the offset is unknown.
static int64_t read_offset(const AsJson *json) {
  if (!json)
    return 0;
  const AsJson *hint = as_json_get(as_json_get(json, "as_expr"), "hint");
  const AsJson *offset = as_json_get(hint ? hint : json, "as_int");
  return as_json_is(offset, AS_JSON_INTEGER) && !depends_on_data(json) ? offset->integer : -1;
}

// Empty dimensions count as 1, so that no product of some of the sizes can overflow later.
static bool check_bytes(AsPt2Program *p, const AsPt2Tensor *tensor, const char *name) {
  int64_t bytes = as_dtypes[tensor->dtype].bytes;
  for (int i = 0; i < tensor->rank; i++)
    if (__builtin_mul_overflow(bytes, AS_MAX(tensor->sizes[i], 1), &bytes) ||
        bytes > AS_MAX_TENSOR_BYTES)
      return as_pt2_error(p, "'%s' is over the limit of 1 PiB for one tensor", name);
  return true;
}

static bool read_tensor(AsPt2Program *p, const AsJson *json, AsPt2Tensor *tensor) {
  const char *name = json->key;
  const AsJson *sizes = as_pt2_field(p, json, "sizes", AS_JSON_ARRAY);
  const AsJson *strides = as_pt2_field(p, json, "strides", AS_JSON_ARRAY);
  const AsJson *layout = as_json_get(json, "layout");

  if (!sizes || !strides || (layout && !read_layout(p, layout)) ||
      !read_dtype(p, as_pt2_field(p, json, "dtype", AS_JSON_INTEGER), &tensor->dtype))
    return false;
  if (sizes->count > AS_MAX_DIMS)
    return as_pt2_error(p, "'%s' has %d dimensions, over the limit of %d", name, sizes->count,
                        AS_MAX_DIMS);
  if (strides->count != sizes->count)
    return as_pt2_error(p, "'%s' has %d sizes but %d strides", name, sizes->count, strides->count);
  tensor->rank = sizes->count;
  tensor->sizes = read_extents(p, sizes, name, &tensor->dynamic);
  tensor->formulas = tensor->sizes ? read_formulas(p, sizes, tensor->sizes) : NULL;
  tensor->strides = read_extents(p, strides, name, &tensor->dynamic);
  tensor->offset = read_offset(as_json_get(json, "storage_offset"));
  tensor->device = as_json_get(json, "device");
  return tensor->sizes && tensor->strides && check_bytes(p, tensor, name);
}

bool as_pt2_scope_open(AsPt2Scope *scope, AsPt2Program *p, const AsJson *graph) {
  static const char *const tables[] = {"tensor_values", "sym_int_values", "sym_bool_values",
                                       "sym_float_values"};
  *scope = (AsPt2Scope){.p = p};
  for (int t = 0; t < AS_COUNT(tables); t++) {
    if (t > 0 && !as_json_get(graph, tables[t]))
      continue;
    const AsJson *table = as_pt2_field(p, graph, tables[t], AS_JSON_OBJECT);
    if (!table)
      return false;
    Name *names = AS_NEW(&p->arena, Name, table->count);
    for (int i = 0; i < table->count; i++) {
      const char *key = table->items[i].key;
      names[i].description = &table->items[i];
      as_map_insert(&scope->names, &p->arena, key, strlen(key), NULL)->pointer = &names[i];
    }
  }
  return true;
}

static Name *find_name(AsPt2Scope *scope, const AsJson *object, const char *key) {
  const AsJson *name = as_pt2_field(scope->p, object, key, AS_JSON_STRING);
  AsMapEntry *entry = name ? as_map_find(&scope->names, name->string, name->count) : NULL;
  if (name && !entry)
    as_pt2_report(scope->p, NULL, "the graph does not describe '%s'", name->string);
  return entry ? entry->pointer : NULL;
}

static bool use_tensor(AsPt2Scope *scope, const AsJson *json, AsPt2Arg *arg) {
  const Name *name = find_name(scope, json, "name");
  if (!name)
    return false;
  arg->kind = AS_PT2_TENSOR;
  arg->tensor = name->tensor;
  return name->tensor ||
         as_pt2_error(scope->p, "'%s' is used before it is defined", name->description->key);
}

static bool use_scalar(AsPt2Scope *scope, const AsJson *json, AsPt2Arg *arg) {
  if (!as_json_get(json, "as_name"))
    return read_scalar(scope->p, json, "an argument", arg);
  const Name *name = find_name(scope, json, "as_name");
  if (name && name->tensor) {
    arg->kind = AS_PT2_TENSOR;
    arg->tensor = name->tensor;
    return true;
  }
  return name && read_scalar(scope->p, name->description, name->description->key, arg);
}

static bool read_tagged(AsPt2Scope *scope, const char *tag, const AsJson *v, AsPt2Arg *arg);

static bool read_list(AsPt2Scope *scope, const char *tag, const AsJson *v, AsPt2Arg *arg) {
  static const struct {
    const char *list, *item;
  } lists[] = {
      {"as_ints", "as_int"},
      {"as_tensors", "as_tensor"},
      {"as_floats", "as_float"},
      {"as_bools", "as_bool"},
      {"as_strings", "as_string"},
      {"as_sym_ints", "as_sym_int"},
      {"as_sym_floats", "as_sym_float"},
      {"as_sym_bools", "as_sym_bool"},
      {"as_optional_tensors", "as_optional_tensor"},
      {"as_int_lists", "as_ints"},
      {"as_float_lists", "as_floats"},
      {"as_nested_tensors", "as_tensors"},
  };
  for (int l = 0; l < AS_COUNT(lists); l++) {
    if (strcmp(tag, lists[l].list) != 0)
      continue;
    if (!expect(scope->p, v, AS_JSON_ARRAY))
      return false;
    arg->kind = AS_PT2_LIST;
    arg->count = v->count;
    arg->items = AS_NEW(&scope->p->arena, AsPt2Arg, v->count);
    for (int i = 0; i < v->count; i++)
      if (!read_tagged(scope, lists[l].item, &v->items[i], &arg->items[i]))
        return false;
    return true;
  }
  if (strcmp(tag, "as_custom_obj") == 0)
    return as_pt2_error(scope->p, "custom objects are not supported");
  return as_pt2_error(scope->p, "values of the kind '%s' are not supported", tag);
}

static bool read_tagged(AsPt2Scope *scope, const char *tag, const AsJson *v, AsPt2Arg *arg) {
  AsPt2Program *p = scope->p;
  if (strcmp(tag, "as_tensor") == 0)
    return use_tensor(scope, v, arg);
  if (strcmp(tag, "as_int") == 0) {
    arg->kind = AS_PT2_INT;
    arg->integer = v->integer;
    return expect(p, v, AS_JSON_INTEGER);
  }
  if (strcmp(tag, "as_bool") == 0) {
    arg->kind = AS_PT2_BOOL;
    arg->integer = v->type == AS_JSON_BOOL && v->boolean;
    return expect(p, v, AS_JSON_BOOL);
  }
  if (strcmp(tag, "as_float") == 0) {
    arg->kind = AS_PT2_FLOAT;
    return read_real(p, v, &arg->real);
  }
  if (strcmp(tag, "as_none") == 0) {
    arg->kind = AS_PT2_NONE;
    return true;
  }
  if (strcmp(tag, "as_string") == 0) {
    arg->kind = AS_PT2_STRING;
    arg->string = v->string;
    return expect(p, v, AS_JSON_STRING);
  }
  if (strcmp(tag, "as_complex") == 0) {
    arg->kind = AS_PT2_COMPLEX;
    return read_real(p, as_json_get(v, "real"), &arg->real) &&
           read_real(p, as_json_get(v, "imag"), &arg->imaginary);
  }
  if (strcmp(tag, "as_scalar_type") == 0) {
    arg->kind = AS_PT2_DTYPE;
    return read_dtype(p, v, &arg->dtype);
  }
  if (strcmp(tag, "as_device") == 0) {
    arg->kind = AS_PT2_SYMBOL;
    arg->string = "device";
    return expect(p, v, AS_JSON_OBJECT);
  }
  if (strcmp(tag, "as_layout") == 0) {
    arg->kind = AS_PT2_SYMBOL;
    arg->string = "strided";
    return read_layout(p, v);
  }
  if (strcmp(tag, "as_memory_format") == 0) {
    arg->kind = AS_PT2_SYMBOL;
    return read_memory_format(p, v, &arg->string);
  }
  if (!strcmp(tag, "as_sym_int") || !strcmp(tag, "as_sym_float") || !strcmp(tag, "as_sym_bool"))
    return use_scalar(scope, v, arg);
  if (strcmp(tag, "as_optional_tensor") == 0)
    return as_pt2_scope_read(scope, v, arg);
  return read_list(scope, tag, v, arg);
}

bool as_pt2_scope_read(AsPt2Scope *scope, const AsJson *json, AsPt2Arg *arg) {
  const AsJson *v = as_pt2_variant(scope->p, json);
  return v && read_tagged(scope, v->key, v, arg);
}

// Defines a name as `value` if that is given, and otherwise as a new tensor.
static bool define_tensor(AsPt2Scope *scope, const AsJson *json, const AsPt2Arg *value) {
  AsPt2Program *p = scope->p;
  Name *name = find_name(scope, json, "name");
  if (!name)
    return false;
  if (name->tensor)
    return as_pt2_error(p, "'%s' is defined twice", name->description->key);
  AsPt2Tensor *tensor = AS_NEW(&p->arena, AsPt2Tensor, 1);
  if (!read_tensor(p, name->description, tensor))
    return false;
  if (value && (value->kind != AS_PT2_TENSOR || value->tensor->dtype != tensor->dtype ||
                !as_pt2_same_shape(value->tensor, tensor)))
    return as_pt2_error(p, "'%s' has another type inside the nested graph than outside it",
                        name->description->key);
  name->tensor = value ? value->tensor : tensor;
  return true;
}

static const char *const number_tags[AS_DTYPE_COUNT] = {
    [AS_I64] = "as_sym_int", [AS_F64] = "as_sym_float", [AS_BOOL] = "as_sym_bool"};

// A number that depends on data is defined as a tensor is. The others are read from their hints.
static bool define_number(AsPt2Scope *scope, const AsJson *json, AsDtype dtype,
                          const AsPt2Arg *value) {
  if (!as_json_get(json, "as_name"))
    return true;
  Name *name = find_name(scope, json, "as_name");
  if (!name || !depends_on_data(name->description))
    return name != NULL;
  if (value)
    name->tensor = as_pt2_is_tensor(value) ? value->tensor : NULL;
  else
    name->tensor = as_pt2_tensor_like(scope->p, &(AsPt2Tensor){.dtype = dtype, .dynamic = true});
  return true;
}

bool as_pt2_scope_bind(AsPt2Scope *scope, const AsJson *json, const AsPt2Arg *value) {
  const AsJson *v = as_pt2_variant(scope->p, json);
  if (!v)
    return false;
  if (is(v, "as_tensor"))
    return define_tensor(scope, v, value);
  for (AsDtype dtype = 0; dtype < AS_DTYPE_COUNT; dtype++)
    if (number_tags[dtype] && is(v, number_tags[dtype]))
      return define_number(scope, v, dtype, value);
  if (!is(v, "as_tensors"))
    return true;
  if (!expect(scope->p, v, AS_JSON_ARRAY))
    return false;
  if (value && (value->kind != AS_PT2_LIST || value->count != v->count))
    return as_pt2_error(scope->p, "a list has another length inside the nested graph");
  for (int i = 0; i < v->count; i++)
    if (!define_tensor(scope, &v->items[i], value ? &value->items[i] : NULL))
      return false;
  return true;
}

bool as_pt2_scope_define(AsPt2Scope *scope, const AsJson *json, AsPt2Arg *arg) {
  if (!as_pt2_scope_bind(scope, json, NULL))
    return false;
  arg->kind = AS_PT2_NONE;
  return (strncmp(json->items->key, "as_sym_", 7) == 0 && !as_pt2_scope_is_dynamic(scope, json)) ||
         as_pt2_scope_read(scope, json, arg);
}

// The description of the number that an `Argument` names, or NULL.
static const AsJson *find_number(const AsPt2Scope *scope, const AsJson *json) {
  bool is_variant = as_json_is(json, AS_JSON_OBJECT) && json->count == 1;
  const AsJson *name = is_variant ? as_json_get(json->items, "as_name") : NULL;
  const AsMapEntry *entry = as_json_is(name, AS_JSON_STRING)
                                ? as_map_find(&scope->names, name->string, name->count)
                                : NULL;
  return entry ? ((const Name *)entry->pointer)->description : NULL;
}

bool as_pt2_scope_is_dynamic(const AsPt2Scope *scope, const AsJson *json) {
  return depends_on_data(find_number(scope, json));
}

void as_pt2_scope_assert(const AsPt2Scope *scope, const AsJson *json) {
  const AsJson *number = find_number(scope, json);
  if (as_json_get(number, "as_expr") && !depends_on_data(number))
    as_pt2_read_condition(scope->p, as_json_get(number, "as_expr"));
}
