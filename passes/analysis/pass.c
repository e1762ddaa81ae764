#include "passes/analysis/pass.h"

#include "dialect/autoshard/flow.h"
#include "dialect/linalg/annotations.h"

#include <string.h>

MlirAttribute as_document_attribute(MlirContext context, const AsDocument *document) {
  MlirNamedAttribute entries[] = {
      as_named(context, "file", as_string_attribute(context, document->file)),
      as_named(context, "text",
               mlirStringAttrGet(context, mlirStringRefCreate(document->text, document->bytes))),
  };
  return mlirDictionaryAttrGet(context, AS_COUNT(entries), entries);
}

bool as_attribute_document(AsDocument *document, MlirAttribute attribute, const char *fallback_file,
                           AsArena *arena) {
  const char *file = NULL;
  if (!mlirAttributeIsNull(attribute) && mlirAttributeIsADictionary(attribute)) {
    file =
        as_attribute_string(mlirDictionaryAttrGetElementByName(attribute, as_ref("file")), arena);
    attribute = mlirDictionaryAttrGetElementByName(attribute, as_ref("text"));
  }
  if (mlirAttributeIsNull(attribute) || !mlirAttributeIsAString(attribute))
    return false;
  MlirStringRef text = mlirStringAttrGetValue(attribute);
  *document = (AsDocument){file ? file : fallback_file, as_ref_copy(text, arena), text.length};
  return true;
}

static bool read_cluster(AsPass *pass, AsCluster *cluster, const char *place) {
  const char *text = as_attribute_string(as_op_get(pass->module, AS_SETTING_CLUSTER), &pass->arena);
  if (text && text[0] == '<')
    return as_cluster_parse(cluster, text, strlen(text), place, pass->diag);
  // IR must not make the compiler open files.
  if (text && text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-")])
    return as_diag_error(pass->diag, place, AS_SETTING_CLUSTER " must be a preset or a document");
  return as_cluster_load(cluster, text ? text : "h100", pass->diag);
}

static bool read_pipeline(const AsPass *pass, AsMesh *mesh, const char *name) {
  if (!name || strcmp(name, "auto") == 0)
    return true;
  AsAxes axes;
  if (as_axes_parse(mesh, name, &axes) && __builtin_popcount(axes) == 1) {
    mesh->pipeline = axes & as_mesh_wide_axes(mesh);
    return true;
  }
  as_diag_error(pass->diag, "--pipeline", "expected auto, or one axis of the mesh %s, not '%s'",
                as_mesh_format(mesh, &pass->diag->arena), name);
  pass->diag->status = AS_BAD_USAGE;
  return false;
}

static bool check_version(const AsPass *pass, const char *place) {
  MlirAttribute version = as_op_get(pass->module, AS_ATTR_VERSION);
  int64_t number = mlirAttributeIsNull(version) ? AS_IR_VERSION : as_attribute_integer(version, 0);
  if (number == AS_IR_VERSION || number == AS_IR_VERSION_OF_LOOPS)
    return true;
  as_diag_error(pass->diag, place,
                AS_ATTR_VERSION " is not %d or %d, the versions that this release reads",
                AS_IR_VERSION, AS_IR_VERSION_OF_LOOPS);
  as_diag_hint(pass->diag, "IR from a later release needs that release");
  return false;
}

bool as_pass_begin(AsPass *pass, MlirOperation module, const AsHost *host) {
  *pass = (AsPass){module, mlirOperationGetContext(module), host, host->diag};
  const char *place = as_op_place(module, &pass->arena);
  if (!check_version(pass, place))
    return false;
  const char *text = as_attribute_string(as_op_get(module, AS_SETTING_MESH), &pass->arena);
  if (!text) {
    as_diag_error(pass->diag, place, "no mesh is given");
    as_diag_hint(
        pass->diag,
        "pass --mesh dp=2,tp=4, give a pass the option {mesh=dp=2,tp=4}, or set " AS_SETTING_MESH
        " on the module");
    pass->diag->status = AS_BAD_USAGE;
    return false;
  }
  AsMesh mesh;
  AsCluster cluster;
  if (!as_mesh_parse(&mesh, text, place, pass->diag) || !read_cluster(pass, &cluster, place) ||
      !as_cluster_check_mesh(&cluster, &mesh, pass->diag) ||
      !read_pipeline(pass, &mesh,
                     as_attribute_string(as_op_get(module, AS_SETTING_PIPELINE), &pass->arena)))
    return false;
  cluster.is_fused |= as_op_has(module, AS_SETTING_FUSED);
  pass->machine = as_machine_create(&mesh, &cluster, &pass->arena);

  MlirAttribute limit = as_op_get(module, AS_SETTING_MEMORY_LIMIT);
  pass->limit_bytes =
      mlirAttributeIsNull(limit) ? cluster.memory_bytes : as_attribute_integer(limit, 0);
  if (pass->limit_bytes < 1)
    return as_diag_error(pass->diag, place, AS_SETTING_MEMORY_LIMIT " must be a count of bytes");
  if (!as_vocabularies_prepare(module, pass->diag) ||
      !as_module_read_sizes(module, &pass->machine->sizes, pass->diag))
    return false;
  // An axis must not seem to divide a size that varies.
  for (int axis = 0; axis < mesh.axis_count; axis++)
    as_sizes_note_fixed(&pass->machine->sizes, mesh.sizes[axis]);
  if (!as_module_pin_annotations(module, text, &pass->machine->sizes, pass->diag))
    return false;
  AS_EACH_OP(op, as_op_body(module)) {
    if (as_op_is_function(op) && !as_op_has(op, AS_ATTR_PER_RANK))
      as_function_capture_invariants(op);
  }
  return true;
}

void as_pass_end(AsPass *pass) {
  as_arena_release(&pass->arena);
}

AsOverlapOptions as_pass_overlap_options(const AsPass *pass) {
  MlirAttribute bucket_bytes = as_op_get(pass->module, AS_SETTING_BUCKET_BYTES);
  return (AsOverlapOptions){pass->limit_bytes, as_attribute_integer(bucket_bytes, AS_BUCKET_BYTES),
                            !mlirAttributeIsNull(bucket_bytes)};
}

bool as_pass_find_main(AsPass *pass, MlirOperation *function) {
  int count = 0;
  AS_EACH_OP(op, as_op_body(pass->module)) {
    if (!as_op_is_function(op))
      continue;
    *function = op;
    count++;
    if (as_ref_is(mlirStringAttrGetValue(as_op_get(op, "sym_name")), "main"))
      return true;
  }
  return count == 1 || as_diag_error(pass->diag, as_op_place(pass->module, &pass->arena),
                                     "expected one function, or one named @main; found %d", count);
}
