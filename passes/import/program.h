// The importer's own form of an exported program, and the stages that fill, rewrite and read it.
// Everything lives in the program's arena.

#pragma once

#include "lib/sharding/dtype.h"
#include "lib/sharding/formula.h"
#include "lib/support/diag.h"
#include "lib/support/json.h"
#include "lib/support/map.h"

#include <mlir-c/IR.h>

typedef struct AsPt2Tensor {
  AsDtype dtype;
  int rank;
  const int64_t *sizes;         // in the example
  const AsFormula **formulas;   // NULL for each size that is fixed; or NULL if all are
  const int64_t *strides;       // as traced; NULL for a tensor that the importer made
  int64_t offset;               // into its storage, as traced
  const AsJson *device;         // as traced
  struct AsPt2Tensor *tied_to;  // the argument that stands for this one
  struct AsPt2Alias *alias;     // what it shares memory with, while writes are being removed
  struct AsPt2Tensor *batch;    // under vmap: all the examples, of which this is one
  struct AsPt2Tensor *may_view; // a tensor outside a vmap whose memory this may share
  bool dynamic;   // a size, here 1, depends on data; or it stands for a number that does
  bool read_only; // it is an operand of a branch, which may not be the one that is taken
  bool used;
  MlirValue value;
} AsPt2Tensor;

typedef enum {
  AS_PT2_NONE,
  AS_PT2_BOOL,
  AS_PT2_INT,
  AS_PT2_FLOAT,
  AS_PT2_COMPLEX,
  AS_PT2_STRING,
  AS_PT2_SYMBOL, // a layout, a memory format or the device, named by `string`
  AS_PT2_DTYPE,
  AS_PT2_TENSOR,
  AS_PT2_LIST,
} AsPt2Kind;

// An argument of an op, or an item of a list.
typedef struct AsPt2Arg {
  const char *name;
  AsPt2Kind kind;
  bool by_keyword;
  const AsFormula *formula; // of an integer that varies with the sizes; else NULL
  union {
    int64_t integer; // of a bool too
    struct {
      double real, imaginary;
    };
    const char *string;
    AsDtype dtype;
    AsPt2Tensor *tensor;
    struct {
      struct AsPt2Arg *items;
      int count;
    };
  };
} AsPt2Arg;

typedef struct AsPt2Module {
  const char *path, *class_name;
  struct AsPt2Module *parent; // its caller
  bool listed;
  MlirAttribute path_attribute, class_attribute;
} AsPt2Module;

// Where a node comes from. The nodes that replace it keep this.
typedef struct {
  const char *name;
  AsPt2Module *module; // NULL if unknown
  const char *file;    // NULL if unknown
  int line;
  bool backward;
} AsPt2Origin;

typedef struct {
  const char *op; // as the IR names it
  AsPt2Origin origin;
  AsPt2Arg *args;
  AsPt2Tensor **results;
  int arg_count, result_count;
  const AsPt2Tensor *traced_self; // the first argument as the archive gave it, or NULL
} AsPt2Node;

typedef AS_LIST(AsPt2Node *) AsPt2Nodes;

// An argument of the function.
typedef struct {
  const char *role, *name;
  AsPt2Tensor *tensor;
  int input_index; // among the user's flattened inputs, or -1
  AS_LIST(const char *) tied_names;
  bool shares_storage; // with another argument that it is not tied to
} AsPt2Input;

// A result of the function.
typedef struct {
  const char *role;
  AsPt2Tensor *tensor;
  int of;              // its tangent, or the argument whose gradient or update it is, or -1
  int output_index;    // among the graph's outputs, or -1
  AS_LIST(int) summed; // the graph's other outputs that were added to it
} AsPt2Output;

typedef struct {
  const AsFormula *formula;
  int64_t value;
} AsPt2Example;

typedef struct {
  AsArena arena;
  AsDiag *diag;
  const char *path;
  const char *subject_kind, *subject; // what an error is about, such as "node" and its name
  bool failed;

  const AsJson *model;
  const AsJson *notes; // what autoshard's tracer added to the graph's metadata, or NULL
  AsMap stored;        // the name of a tensor whose data is in the archive -> AsPt2Stored

  AsMap op_names, module_stacks, backward_flags; // what was made of each distinct string

  AsMap formulas; // by the archive's text
  AS_LIST(AsPt2Example) examples;
  AS_LIST(AsNamedSize) sizes;
  AS_LIST(const AsFormula *) conditions;
  const char *fixed_since; // why the sizes cannot vary, or NULL

  AsPt2Arg *graph_inputs, *graph_outputs;
  int graph_input_count, graph_output_count;
  AsPt2Nodes nodes;
  AS_LIST(int64_t) vmaps; // the sizes of those around the node being read, outermost first
  AS_LIST(AsPt2Input) inputs;
  AS_LIST(AsPt2Output) outputs;
} AsPt2Program;

typedef struct {
  const char *file; // one file holds one storage
  const AsJson *meta;
} AsPt2Stored;

// The stages, in order. Each returns false after an error.
bool as_pt2_read_archive(AsPt2Program *p, const void *archive, size_t bytes);
bool as_pt2_read_graph(AsPt2Program *p);
bool as_pt2_read_signature(AsPt2Program *p);
bool as_pt2_remove_writes(AsPt2Program *p);
void as_pt2_remove_dead_nodes(AsPt2Program *p);
bool as_pt2_remove_strided_views(AsPt2Program *p);
bool as_pt2_mark_dynamic_nodes(AsPt2Program *p);
void as_pt2_settle_sizes(AsPt2Program *p);
MlirModule as_pt2_build_module(AsPt2Program *p, MlirContext context);

// Merges the inputs that are one tensor. Returns the new index of each old input.
int *as_pt2_tie_inputs(AsPt2Program *p);

// Reads the `metadata` of a node, which may be NULL.
AsPt2Origin as_pt2_read_origin(AsPt2Program *p, const char *name, const AsJson *metadata);

// Errors. Only the first is recorded, with the current subject before it. `hint` may be NULL.
void as_pt2_report(AsPt2Program *p, const char *hint, const char *format, ...) AS_PRINTF(3);
#define as_pt2_error(p, ...) (as_pt2_report(p, NULL, __VA_ARGS__), false)
#define as_pt2_refuse(p, hint, ...) (as_pt2_report(p, hint, __VA_ARGS__), false)
void as_pt2_set_subject(AsPt2Program *p, const char *kind, const char *name);

// Returns a member of the given type, or NULL after an error. `object` may be NULL.
const AsJson *as_pt2_field(AsPt2Program *p, const AsJson *object, const char *key, AsJsonType type);
const char *as_pt2_string_field(AsPt2Program *p, const AsJson *object, const char *key);
// Returns the one member of a tagged union, or NULL after an error.
const AsJson *as_pt2_variant(AsPt2Program *p, const AsJson *object);

// Returns the argument with this name, or NULL if it was left at its default.
AsPt2Arg *as_pt2_node_arg(const AsPt2Node *node, const char *name);

// Appends a node with one result, shaped and typed as `like`, and returns that result.
AsPt2Tensor *as_pt2_append(AsPt2Program *p, const char *op, AsPt2Origin origin,
                           const AsPt2Tensor *like, const AsPt2Arg *args, int arg_count);
// As above, for an op of a tensor and a list of `like->rank` integers.
AsPt2Tensor *as_pt2_append_with_list(AsPt2Program *p, const char *op, AsPt2Origin origin,
                                     const AsPt2Tensor *like, AsPt2Tensor *self, const char *name,
                                     const int64_t *list);
AsPt2Tensor *as_pt2_append_cast(AsPt2Program *p, AsPt2Tensor *value, AsDtype dtype,
                                AsPt2Origin origin);
// Returns a 0-D tensor that holds a number which depends on data.
AsPt2Tensor *as_pt2_append_number(AsPt2Program *p, AsPt2Tensor *number, AsPt2Origin origin);
AsPt2Tensor *as_pt2_tensor_like(AsPt2Program *p, const AsPt2Tensor *like);
bool as_pt2_same_shape(const AsPt2Tensor *a, const AsPt2Tensor *b);
int64_t as_pt2_element_count(const AsPt2Tensor *tensor);

// Calls `visit` on each tensor among the arguments, until it returns false.
typedef bool AsPt2Visit(void *context, AsPt2Tensor **tensor);
bool as_pt2_visit_tensors(AsPt2Arg *args, int count, AsPt2Visit *visit, void *context);

// Whether `op` is an ATen op named in `list`, which is separated by spaces. "add.Tensor" there is
// one overload, "add" is all of them, and "index*" is every op that starts so.
bool as_pt2_op_in(const char *op, const char *list);

// Python's arithmetic on numbers that depend on data.
#define AS_PT2_NUMBER_OP "aten.local.number_op"

static inline bool as_pt2_is_tensor(const AsPt2Arg *arg) {
  return arg && arg->kind == AS_PT2_TENSOR;
}

static inline AsPt2Arg as_pt2_tensor_arg(const char *name, AsPt2Tensor *tensor) {
  return (AsPt2Arg){.name = name, .kind = AS_PT2_TENSOR, .tensor = tensor};
}

static inline AsPt2Arg as_pt2_int_arg(const char *name, int64_t integer) {
  return (AsPt2Arg){.name = name, .kind = AS_PT2_INT, .integer = integer};
}
