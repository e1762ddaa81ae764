// Opens a plan file, and holds what reading and writing one have in common.

#include "passes/plan_file/file.h"

#include "lib/support/fold.h"
#include "lib/support/units.h"

#include <stdlib.h>
#include <string.h>

extern const char as_plan_schema[];

const char *const as_copy_attributes[AS_COPY_KIND_COUNT] = {"kept", "forward-copy",
                                                            "backward-copy"};
const char *const as_baseline_attributes[AS_BASELINE_COUNT][2] = {
    {"data-parallel-seconds", "data-parallel-bytes"}, {"fsdp-seconds", "fsdp-bytes"}};

static const xmlChar *lower_case(const xmlChar *text, AsArena *arena) {
  char *copy = as_arena_string(arena, (const char *)text, strlen((const char *)text));
  for (char *c = copy; *c; c++)
    *c = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
  return (const xmlChar *)copy;
}

// The format's own words may come in any letter case. The model's names may not.
static void lower_words(AsXml *xml) {
  for (xmlNode *node = xml->root; node; node = as_xml_next(xml->root, node)) {
    xmlNodeSetName(node, lower_case(node->name, &xml->arena));
    for (xmlAttr *a = node->properties; a; a = a->next)
      if (!a->ns)
        xmlNodeSetName((xmlNode *)a, lower_case(a->name, &xml->arena));
    const char *const keywords[] = {"pass", "pinned", "recompute", "schedule", "routed"};
    for (int i = 0; i < AS_COUNT(keywords); i++) {
      const char *value = as_xml_attribute(node, keywords[i]);
      if (value)
        xmlSetProp(node, (const xmlChar *)keywords[i],
                   lower_case((const xmlChar *)value, &xml->arena));
    }
  }
}

// This comes before validation, which would only complain of what a later version has added.
static bool check_root(AsXml *xml) {
  if (!as_xml_is(xml->root, "plan"))
    return as_xml_error(xml, xml->root, "expected a <plan>, as --emit=plan writes, not <%.80s>",
                        (const char *)xml->root->name);
  const char *text = as_xml_attribute(xml->root, "version");
  double version;
  if (!text || !as_number_parse(text, &version) || version <= AS_PLAN_VERSION)
    return true;
  as_diag_error(xml->diag, as_xml_place(xml, xml->root),
                "plan format version %.20s is newer than this autoshard, which reads version %d",
                text, AS_PLAN_VERSION);
  as_diag_hint(xml->diag, "upgrade autoshard to use this file");
  return false;
}

bool as_plan_file_open(AsXml *xml, MlirOperation module, AsDiag *diag) {
  AsArena arena = {0};
  AsDocument document;
  *xml = (AsXml){0};
  bool ok = as_attribute_document(&document, as_op_get(module, AS_SETTING_PLAN), "plan", &arena) ||
            as_diag_error(diag, as_op_place(module, &arena), AS_SETTING_PLAN " must be a document");
  ok = ok && as_xml_parse(xml, document.text, document.bytes, document.file, diag);
  if (ok) {
    xml->place = as_arena_string(&xml->arena, document.file, strlen(document.file));
    lower_words(xml);
  }
  as_arena_release(&arena);
  return ok && check_root(xml) && as_xml_validate(xml, as_plan_schema);
}

uint64_t as_plan_figures_key(const AsPlan *plan, uint64_t digest, int64_t limit_bytes) {
  uint64_t cost;
  memcpy(&cost, &plan->step_seconds, sizeof cost);
  digest = as_digest_number(as_digest_number(digest, cost), (uint64_t)plan->memory.peak_bytes);
  return as_digest_number(digest, (uint64_t)limit_bytes);
}

const char *as_markup_escape(const char *text, AsArena *arena) {
  if (!strpbrk(text, "<>&\""))
    return text;
  xmlChar *escaped = xmlEncodeSpecialChars(NULL, (const xmlChar *)text);
  const char *copy = as_arena_format(arena, "%s", (const char *)escaped);
  xmlFree(escaped);
  return copy;
}

uint64_t as_xml_digest(const xmlNode *node, const char *name) {
  const char *text = as_xml_attribute(node, name);
  return text ? strtoull(text, NULL, 16) : 0;
}

bool as_xml_expand(AsXml *xml, const xmlNode *node, const char *attribute,
                   bool (*visit)(void *context, const char *name), void *context) {
  const char *folded = as_xml_attribute(node, attribute);
  if (!as_fold_is_valid(folded))
    return as_xml_error(xml, node, "expected rising numbers in braces, as in {0..3,7}, in '%.200s'",
                        folded);
  return as_fold_expand(folded, visit, context, &xml->arena);
}
