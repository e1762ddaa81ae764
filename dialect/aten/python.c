// Writes an ATen op as a Python statement. Names from the IR reach the output only as checked
// identifiers or as quoted strings, so no text from a model can become code.

#include "dialect/aten/kernels.h"
#include "dialect/aten/op.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
  MlirOperation op;
  AsPythonStatement *s;
  const char *separator; // before the next argument
} Writer;

static bool is_one_of(MlirStringRef word, const char *const *words, int count) {
  for (int i = 0; i < count; i++)
    if (as_ref_is(word, words[i]))
      return true;
  return false;
}

static bool is_identifier(MlirStringRef word) {
  static const char *const keywords[] = {
      "False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
      "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
      "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
      "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield"};
  for (size_t i = 0; i < word.length; i++)
    if (!isascii(word.data[i]) || (!isalnum((unsigned char)word.data[i]) && word.data[i] != '_'))
      return false;
  return word.length > 0 && !isdigit((unsigned char)word.data[0]) &&
         !is_one_of(word, keywords, AS_COUNT(keywords));
}

static void write_real(AsText *text, double value) {
  if (isfinite(value))
    as_text_real(text, value);
  else
    as_text_print(text, "float(\"%s\")", isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
}

static bool write_symbol(AsText *text, MlirStringRef symbol) {
  static const char *const constants[] = {"strided", "contiguous_format", "preserve_format",
                                          "channels_last", "channels_last_3d"};
  if (as_ref_is(symbol, "device"))
    as_text_put(text, "mesh.device");
  else if (is_one_of(symbol, constants, AS_COUNT(constants)))
    as_text_print(text, "torch.%.*s", (int)symbol.length, symbol.data);
  else
    return false;
  return true;
}

static bool write_dtype(AsText *text, MlirType type) {
  AsDtype dtype;
  if (!as_type_dtype(type, &dtype))
    return false;
  as_text_print(text, "torch.%s", as_dtypes[dtype].name);
  return true;
}

static bool write_value(Writer *w, MlirAttribute value) {
  AsText *text = w->s->text;
  int operand = as_aten_reference(value);
  if (operand >= 0) {
    if (operand >= mlirOperationGetNumOperands(w->op))
      return false;
    as_text_put(text, w->s->operands[operand]);
  } else if (mlirAttributeIsABool(value)) {
    as_text_put(text, mlirBoolAttrGetValue(value) ? "True" : "False");
  } else if (mlirAttributeIsAInteger(value)) {
    as_text_print(text, "%" PRId64, mlirIntegerAttrGetValueInt(value));
  } else if (mlirAttributeIsAFloat(value)) {
    write_real(text, mlirFloatAttrGetValueDouble(value));
  } else if (mlirAttributeIsAString(value)) {
    MlirStringRef string = mlirStringAttrGetValue(value);
    as_text_quote(text, string.data, string.length);
  } else if (mlirAttributeIsAUnit(value)) {
    as_text_put(text, "None");
  } else if (mlirAttributeIsAType(value)) {
    return write_dtype(text, mlirTypeAttrGetValue(value));
  } else if (mlirAttributeIsAFlatSymbolRef(value)) {
    return write_symbol(text, mlirFlatSymbolRefAttrGetValue(value));
  } else if (mlirAttributeIsADictionary(value)) {
    as_text_put(text, "complex(");
    write_real(text,
               as_attribute_real(mlirDictionaryAttrGetElementByName(value, as_ref("real")), 0));
    as_text_put(text, ", ");
    write_real(text,
               as_attribute_real(mlirDictionaryAttrGetElementByName(value, as_ref("imag")), 0));
    as_text_put(text, ")");
  } else if (mlirAttributeIsAArray(value)) {
    as_text_put(text, "[");
    for (int i = 0; i < as_attribute_count(value); i++) {
      as_text_put(text, i ? ", " : "");
      if (!write_value(w, mlirArrayAttrGetElement(value, i)))
        return false;
    }
    as_text_put(text, "]");
  } else {
    return false;
  }
  return true;
}

static bool write_function(Writer *w, const AsAtenRow *row) {
  static const char *const operators[] = {"__and__", "__or__", "__xor__", "__lshift__",
                                          "__rshift__"};
  AsText *text = w->s->text;
  const char *name = as_ref_copy(as_op_name(w->op), w->s->arena);
  if ((row && row->kernel) || as_ref_starts(as_ref(name), AS_ATEN_LOCAL)) {
    const char *kernel = row && row->kernel ? row->kernel : name + strlen(AS_ATEN_LOCAL);
    unsigned files = as_kernel_find(kernel);
    *w->s->kernel_files |= files;
    w->s->is_pure &= as_kernel_is_traceable(kernel);
    as_text_put(text, kernel);
    return files != 0;
  }
  if (as_ref_starts(as_ref(name), AS_ATEN_DYNAMIC))
    name += strlen("torch.");
  bool is_aten = as_ref_starts(as_ref(name), "aten.");
  as_text_put(text, is_aten ? "aten" : "torch.ops");
  // A namespace, a name and an overload. More would be a path to anything that Python can reach.
  int parts = is_aten;
  for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
    MlirStringRef part = mlirStringRefCreate(dot + 1, strcspn(dot + 1, "."));
    bool is_special = as_ref_starts(part, "__") &&
                      !(is_aten && parts == 1 && is_one_of(part, operators, AS_COUNT(operators)));
    bool is_from = parts == 2 && as_ref_is(part, "from"); // an overload, and a keyword
    if (++parts > 3 || !(is_identifier(part) || is_from) || is_special)
      return false;
    as_text_print(text, is_from ? ".__getattr__(\"%.*s\")" : ".%.*s", (int)part.length, part.data);
  }
  as_text_put(text, parts == 2 ? ".default" : "");
  return parts >= 2;
}

static void next_argument(Writer *w) {
  as_text_put(w->s->text, w->separator);
  w->separator = ", ";
}

static bool write_arguments(Writer *w) {
  AsText *text = w->s->text;
  for (int i = 0, count = as_aten_positional_count(w->op); i < count; i++) {
    next_argument(w);
    as_text_put(text, w->s->operands[i]);
  }
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(w->op); i++) {
    MlirNamedAttribute argument = mlirOperationGetAttribute(w->op, i);
    MlirStringRef name = mlirIdentifierStr(argument.name);
    if (as_ref_starts(name, AS_PREFIX))
      continue;
    next_argument(w);
    bool plain = is_identifier(name);
    if (plain) {
      as_text_print(text, "%.*s=", (int)name.length, name.data);
    } else {
      as_text_put(text, "**{");
      as_text_quote(text, name.data, name.length);
      as_text_put(text, ": ");
    }
    if (!write_value(w, argument.attribute))
      return false;
    as_text_put(text, plain ? "" : "}");
  }
  return true;
}

// Writes the first two arguments of the runtime's `unless_empty`.
static bool write_guard(Writer *w, MlirAttribute sizes) {
  AsText *text = w->s->text;
  MlirAttribute fills = as_op_get(w->op, AS_ATEN_FILLS);
  bool several = as_attribute_count(sizes) != 1;
  as_text_put(text, several ? "min(" : "");
  if (as_attribute_count(fills) != mlirOperationGetNumResults(w->op) ||
      !write_value(w, several ? sizes : mlirArrayAttrGetElement(sizes, 0)))
    return false;
  as_text_put(text, several ? "), [" : ", [");
  for (int i = 0; i < as_attribute_count(fills); i++) {
    MlirAttribute fill = mlirArrayAttrGetElement(fills, i);
    MlirType type = mlirValueGetType(mlirOperationGetResult(w->op, i));
    as_text_put(text, i ? ", (" : "(");
    if (as_attribute_count(fill) != 2 || !mlirTypeIsAShaped(type) ||
        !write_value(w, mlirArrayAttrGetElement(fill, 0)))
      return false;
    as_text_put(text, ", ");
    if (!write_dtype(text, mlirShapedTypeGetElementType(type)))
      return false;
    as_text_put(text, ", ");
    if (!write_value(w, mlirArrayAttrGetElement(fill, 1)))
      return false;
    as_text_put(text, ")");
  }
  as_text_put(text, "]");
  return true;
}

// A wrapper takes the function to call and then its arguments, so only the outermost has brackets.
static bool write_call(Writer *w, const AsAtenRow *row) {
  AsText *text = w->s->text;
  MlirAttribute position = as_op_get(w->op, AS_ATEN_SEEDED),
                guard = as_op_get(w->op, AS_ATEN_GUARD);
  bool seeded = !mlirAttributeIsNull(position), guarded = !mlirAttributeIsNull(guard);
  if (seeded) {
    as_text_put(text, "seeded(");
    if (!write_value(w, position))
      return false;
    as_text_put(text, ", ");
  }
  if (guarded) {
    as_text_put(text, seeded ? "unless_empty, " : "unless_empty(");
    if (!write_guard(w, guard))
      return false;
    as_text_put(text, ", ");
  }
  if (!write_function(w, row))
    return false;
  w->separator = seeded || guarded ? ", " : "";
  as_text_put(text, seeded || guarded ? "" : "(");
  if (!write_arguments(w))
    return false;
  as_text_put(text, ")");
  return true;
}

static bool write_statement(Writer *w) {
  AsText *text = w->s->text;
  const AsAtenRow *row = as_aten_find_row(as_op_name(w->op));
  int count = (int)mlirOperationGetNumResults(w->op);
  // An op may return None for some results, or a list of one. `tensors` keeps just the tensors.
  bool masked = as_op_has(w->op, "output_mask");
  bool is_kernel = as_ref_starts(as_op_name(w->op), AS_ATEN_LOCAL);
  bool unpacks = count > 0 && (masked || (row ? row->returns_list : !is_kernel));

  // Attention's backward op repeats the draws of its dropout.
  w->s->is_pure = (row ? !row->whole : is_kernel) && !as_op_has(w->op, AS_ATEN_SEEDED) &&
                  as_attribute_real(as_op_get(w->op, "dropout_p"), 0) == 0;

  for (int i = 0; i < count; i++)
    as_text_print(text, "%s%s", i ? ", " : unpacks ? "[" : "", w->s->results[i]);
  as_text_put(text, unpacks ? "] = tensors(" : count ? " = " : "");
  if (!write_call(w, row))
    return false;
  if (masked && count > 0) {
    as_text_put(text, ", [");
    for (int i = 0; i < count; i++)
      as_text_print(text, "%s%d", i ? ", " : "", as_aten_result_position(w->op, i));
    as_text_put(text, "]");
  }
  as_text_put(text, unpacks ? ")" : "");
  return true;
}

bool as_aten_write_python(MlirOperation op, AsPythonStatement *statement) {
  Writer w = {op, statement};
  if (write_statement(&w))
    return true;
  return as_diag_error(statement->diag, as_op_place(op, statement->arena),
                       "cannot write '%s' in Python: its name or an attribute has no meaning there",
                       as_ref_copy(as_op_name(op), statement->arena));
}
