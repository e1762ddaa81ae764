// Plan files. docs/plans.md describes them, and schemas/plan-2.xsd states their form.

#pragma once

#include "lib/search/plan.h"
#include "lib/support/xml.h"
#include "passes/analysis/names.h"

enum { AS_PLAN_VERSION = 2 };

// On a module that has taken the settings of its plan, so that it takes them only once.
#define AS_SETTING_PLAN_TAKEN "autoshard.plan_taken"

// Parses and validates the module's plan. Release `xml` whether or not this succeeds.
bool as_plan_file_open(AsXml *xml, MlirOperation module, AsDiag *diag);

// Gives the module the file's mesh. Fails, naming the first difference, if it has another.
bool as_plan_file_take_mesh(AsXml *xml, MlirOperation module);
// Sets what the file stores and the module lacks.
bool as_plan_file_take_settings(AsXml *xml, MlirOperation module);
// Begins the file that is to be saved, while the module still has its tags and optimizers.
void as_plan_file_begin(AsPass *pass);

// How many the function is cut into before its lines apply. 0, with an error, if it has no lines.
int as_plan_file_microbatches(AsXml *xml, const AsFunction *function);
// Whether its lines are for the function after the rewrite of this name.
bool as_plan_file_says(AsXml *xml, const AsFunction *function, const char *name);
// Cuts it into those microbatches and into the file's stages, and reads it again.
bool as_plan_file_cut_stages(AsXml *xml, AsPass *pass, AsFunction *function, int microbatches);
// Plans a function as the file says. The file's pins become the function's.
bool as_plan_file_apply(AsPlan *plan, AsXml *xml, AsPass *pass, AsFunction *function,
                        AsPlanOptions options);
// Adds a function to the file that is to be saved. The plan must have its saved plan.
void as_plan_file_add(AsPass *pass, const AsFunction *function, const AsPlan *plan);
// Writes the file that propagation has left on the module.
bool as_emit_plan(AsPass *pass, AsText *text);

// The rest is shared within this folder.

// NULL, with an error, if the file has no lines for the function.
xmlNode *as_plan_file_section(AsXml *xml, const AsFunction *function);

extern const char *const as_copy_attributes[AS_COPY_KIND_COUNT];
extern const char *const as_baseline_attributes[AS_BASELINE_COUNT][2]; // of seconds, and of bytes

// What the figures that a file stores depend on. They are used only while it stays the same.
uint64_t as_plan_figures_key(const AsPlan *plan, uint64_t digest, int64_t limit_bytes);

// Escapes the characters that mean something in XML.
const char *as_markup_escape(const char *text, AsArena *arena);
// A hexadecimal attribute, or 0.
uint64_t as_xml_digest(const xmlNode *node, const char *name);
// Calls `visit` with each name that an attribute of the node stands for.
bool as_xml_expand(AsXml *xml, const xmlNode *node, const char *attribute,
                   bool (*visit)(void *context, const char *name), void *context);

void as_fingerprint_write(AsText *text, const AsFunction *function, const AsNames *names,
                          AsArena *arena);
// Fails, naming the first difference, unless `graph` is the function's fingerprint.
bool as_fingerprint_check(AsXml *xml, xmlNode *graph, const AsFunction *function,
                          const AsNames *names);

#define AS_EACH_ELEMENT(node, parent)                                                              \
  for (xmlNode *node = xmlFirstElementChild(parent); /* NOLINT(bugprone-macro-parentheses) */      \
       node; (node) = xmlNextElementSibling(node))
