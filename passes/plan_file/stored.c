// The settings that a plan file stores: all that shape the program, but for the rank. One that the
// module has already stays, and a note tells if the file's differs. Lists are joined.

#include "lib/support/fold.h"
#include "lib/support/units.h"
#include "passes/plan_file/file.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
  const char *element, *setting;
} Stored;

static const Stored sizes[] = {{"memory-limit", AS_SETTING_MEMORY_LIMIT},
                               {"bucket-size", AS_SETTING_BUCKET_BYTES}};
static const Stored lists[] = {
    {"optimizer", AS_SETTING_OPTIMIZERS}, {"tag", AS_SETTING_TAGS}, {"rules", AS_SETTING_RULES}};

static const char heading[] =
    "<!-- An autoshard plan. {0..3,7} stands for each of those numbers, and a later line "
    "overrides\n"
    "     an earlier one. After an edit, every line holds and the search places the rest. -->\n";

static bool holds_documents(const Stored *list) {
  return strcmp(list->setting, AS_SETTING_RULES) == 0;
}

static void write_list(AsText *text, AsPass *pass, const Stored *list) {
  AsArena *arena = &pass->arena;
  MlirAttribute items = as_op_get(pass->module, list->setting);
  for (int i = 0; i < as_attribute_count(items); i++) {
    AsDocument item;
    if (!as_attribute_document(&item, mlirArrayAttrGetElement(items, i), NULL, arena))
      continue; // the pass that reads it will say so
    as_text_print(text, "  <%s", list->element);
    if (item.file && holds_documents(list))
      as_text_print(text, " file=\"%s\"",
                    as_markup_escape(as_name_escape(item.file, "", arena), arena));
    const char *kept = holds_documents(list) ? "\n\t{" : "{";
    as_text_print(text, ">%s</%s>\n",
                  as_markup_escape(as_name_escape(item.text, kept, arena), arena), list->element);
  }
}

void as_plan_file_begin(AsPass *pass) {
  AsText text = {0};
  const AsMesh *mesh = &pass->machine->mesh;
  as_text_print(&text, "%s<plan version=\"%d\" mesh=\"%s\"", heading, AS_PLAN_VERSION,
                as_mesh_format(mesh, &pass->arena));
  if (mesh->pipeline)
    as_text_print(&text, " pipeline=\"%s\"", as_axes_format(mesh, mesh->pipeline, &pass->arena));
  as_text_put(&text, as_op_has(pass->module, AS_ATTR_SIZES) ? " sizes=\"vary\">\n" : ">\n");
  if (as_op_has(pass->module, AS_SETTING_CLUSTER) || pass->machine->cluster.is_fused)
    as_text_print(&text, "  %s\n", as_cluster_format(&pass->machine->cluster, &pass->arena));
  for (const Stored *size = sizes; size < sizes + AS_COUNT(sizes); size++) {
    int64_t bytes = as_attribute_integer(as_op_get(pass->module, size->setting), AS_NONE);
    if (bytes >= 0)
      as_text_print(&text, "  <%s>%" PRId64 "</%s>\n", size->element, bytes, size->element);
  }
  for (const Stored *list = lists; list < lists + AS_COUNT(lists); list++)
    write_list(&text, pass, list);
  as_op_set(pass->module, AS_SETTING_SAVE_PLAN, as_string_attribute(pass->context, text.data));
  as_text_release(&text);
}

static const char *trimmed_text(AsXml *xml, const xmlNode *node) {
  static const char spaces[] = " \t\n";
  const char *text = as_xml_text(xml, node);
  text += strspn(text, spaces);
  size_t length = strlen(text);
  while (length > 0 && strchr(spaces, text[length - 1]))
    length--;
  return as_arena_string(&xml->arena, text, length);
}

static const char *mesh_difference(const AsMesh *stored, const AsMesh *given, AsArena *arena) {
  for (int axis = 0; axis < AS_MIN(stored->axis_count, given->axis_count); axis++) {
    if (strcmp(stored->names[axis], given->names[axis]) != 0)
      return as_arena_format(arena, "its axis %d is '%s'", axis, stored->names[axis]);
    if (stored->sizes[axis] != given->sizes[axis])
      return as_arena_format(arena, "its axis '%s' has the size %d", stored->names[axis],
                             stored->sizes[axis]);
  }
  return stored->axis_count == given->axis_count ? NULL : "it has another number of axes";
}

bool as_plan_file_take_mesh(AsXml *xml, MlirOperation module) {
  AsArena *arena = &xml->arena;
  AsMesh stored, given;
  if (!as_mesh_parse(&stored, as_xml_attribute(xml->root, "mesh"), as_xml_place(xml, xml->root),
                     xml->diag))
    return false;
  const char *text = as_mesh_format(&stored, arena);
  int ranks = as_mesh_group_size(&stored, as_mesh_all_axes(&stored));
  int64_t devices = as_attribute_integer(as_op_get(module, AS_SETTING_DEVICES), ranks);
  if (devices != ranks)
    return as_xml_error(xml, xml->root, "the plan is for the mesh %s, of %d devices, not %" PRId64,
                        text, ranks, devices);
  as_op_set(module, AS_SETTING_DEVICES, AS_NO_ATTRIBUTE);
  const char *other = as_attribute_string(as_op_get(module, AS_SETTING_MESH), arena);
  if (!other) {
    as_op_set(module, AS_SETTING_MESH, as_string_attribute(mlirOperationGetContext(module), text));
    return true;
  }
  if (!as_mesh_parse(&given, other, as_op_place(module, arena), xml->diag))
    return false;
  const char *difference = mesh_difference(&stored, &given, arena);
  return !difference || as_xml_error(xml, xml->root, "the plan is for the mesh %s, not %s: %s",
                                     text, other, difference);
}

static void offer(AsXml *xml, const xmlNode *node, MlirOperation module, const char *setting,
                  MlirAttribute stored) {
  MlirAttribute given = as_op_get(module, setting);
  if (mlirAttributeIsNull(given))
    as_op_set(module, setting, stored);
  else if (!mlirAttributeEqual(given, stored))
    as_diag_note(xml->diag, as_xml_place(xml, node), "the %s given is used, and not the plan's",
                 (const char *)node->name);
}

static bool take_cluster(AsXml *xml, MlirOperation module) {
  xmlNode *node = as_xml_child(xml->root, "cluster");
  if (!node)
    return true;
  xmlBuffer *buffer = xmlBufferCreate();
  xmlNodeDump(buffer, xml->doc, node, 0, 0);
  AsCluster cluster;
  bool ok = as_cluster_parse(
      &cluster, (const char *)xmlBufferContent(buffer), (size_t)xmlBufferLength(buffer),
      as_arena_format(&xml->arena, "%s: <cluster>", as_xml_place(xml, node)), xml->diag);
  xmlBufferFree(buffer);
  if (ok)
    offer(xml, node, module, AS_SETTING_CLUSTER,
          as_string_attribute(mlirOperationGetContext(module),
                              as_cluster_format(&cluster, &xml->arena)));
  return ok;
}

static bool take_size(AsXml *xml, MlirOperation module, const Stored *size) {
  const xmlNode *node = as_xml_child(xml->root, size->element);
  if (!node)
    return true;
  const char *text = trimmed_text(xml, node);
  int64_t bytes = 0;
  if (strcmp(text, "0") != 0 && !as_bytes_parse(text, &bytes))
    return as_xml_error(xml, node, "expected a size such as 40GiB, not '%.80s'", text);
  offer(xml, node, module, size->setting,
        as_integer_attribute(mlirOperationGetContext(module), bytes));
  return true;
}

static const char *text_of(MlirAttribute item, AsArena *arena) {
  AsDocument document;
  return as_attribute_document(&document, item, NULL, arena) ? document.text : "";
}

// The file's items, and then those of the module's that are not among them.
static void take_list(AsXml *xml, MlirOperation module, const Stored *list) {
  MlirContext context = mlirOperationGetContext(module);
  AsArena *arena = &xml->arena;
  AS_LIST(MlirAttribute) items = {0};
  AsMap texts = {0};
  AS_EACH_ELEMENT(node, xml->root) {
    if (!as_xml_is(node, list->element))
      continue;
    const char *file = as_xml_attribute(node, "file");
    const char *text = as_name_unescape(
        holds_documents(list) ? as_xml_text(xml, node) : trimmed_text(xml, node), arena);
    as_map_insert(&texts, arena, text, strlen(text), NULL);
    *AS_PUSH(arena, &items) =
        file ? as_document_attribute(
                   context, &(AsDocument){as_name_unescape(file, arena), text, strlen(text)})
             : as_string_attribute(context, text);
  }
  MlirAttribute given = as_op_get(module, list->setting);
  for (int i = 0; i < as_attribute_count(given); i++) {
    const char *text = text_of(mlirArrayAttrGetElement(given, i), arena);
    if (!as_map_find(&texts, text, strlen(text)))
      *AS_PUSH(arena, &items) = mlirArrayAttrGetElement(given, i);
  }
  if (texts.count > 0)
    as_op_set(module, list->setting, mlirArrayAttrGet(context, items.count, items.items));
}

static bool take_pipeline(AsXml *xml, MlirOperation module) {
  const char *stored = as_xml_attribute(xml->root, "pipeline");
  const char *given = as_attribute_string(as_op_get(module, AS_SETTING_PIPELINE), &xml->arena);
  if (given && strcmp(given, "auto") != 0 && (!stored || strcmp(given, stored) != 0))
    return as_xml_error(xml, xml->root, "the plan has no pipeline on the axis '%.80s'", given);
  as_op_set(module, AS_SETTING_PIPELINE,
            stored ? as_string_attribute(mlirOperationGetContext(module), stored)
                   : AS_NO_ATTRIBUTE);
  return true;
}

bool as_plan_file_take_settings(AsXml *xml, MlirOperation module) {
  if (!as_plan_file_take_mesh(xml, module) || !take_pipeline(xml, module) ||
      !take_cluster(xml, module))
    return false;
  for (const Stored *size = sizes; size < sizes + AS_COUNT(sizes); size++)
    if (!take_size(xml, module, size))
      return false;
  for (const Stored *list = lists; list < lists + AS_COUNT(lists); list++)
    take_list(xml, module, list);
  as_op_set(module, AS_SETTING_PLAN_TAKEN, mlirUnitAttrGet(mlirOperationGetContext(module)));
  return true;
}
