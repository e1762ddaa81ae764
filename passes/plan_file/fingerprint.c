// Tells whether a plan was made for this graph. One digest decides. To name the first difference,
// each module also has a mark of three hexadecimal digits for each of its ops.

#include "lib/support/fold.h"
#include "passes/plan_file/file.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum { MARK_DIGITS = 3 };

typedef struct {
  const char *path;
  AS_LIST(char) marks;
} Module;

static void write_mark(char mark[MARK_DIGITS + 1], const AsOpName *op) {
  snprintf(mark, MARK_DIGITS + 1, "%03x", (unsigned)((op->kind >> 32) + op->phase) & 0xfff);
}

void as_fingerprint_write(AsText *text, const AsFunction *function, const AsNames *names,
                          AsArena *arena) {
  AsMap by_path = {0};
  AS_LIST(Module) modules = {0};
  for (const AsOpName *op = names->ops; op < names->ops + function->graph.op_count; op++) {
    if (op->phase == AS_IN_RECOMPUTE)
      continue;
    bool added;
    AsMapEntry *entry = as_map_insert(&by_path, arena, op->module, strlen(op->module), &added);
    if (added) {
      entry->integer = modules.count;
      *AS_PUSH(arena, &modules) = (Module){op->module};
    }
    char mark[MARK_DIGITS + 1];
    write_mark(mark, op);
    for (int i = 0; modules.items && i < MARK_DIGITS; i++)
      *AS_PUSH(arena, &modules.items[entry->integer].marks) = mark[i];
  }
  AsLines lines = {0};
  for (int i = 0; i < modules.count; i++) {
    const Module *module = &modules.items[i];
    as_lines_add(&lines, module->path,
                 as_arena_string(arena, module->marks.items, (size_t)module->marks.count), arena);
  }
  as_lines_fold(&lines, arena);
  as_text_print(text, "    <graph digest=\"%016" PRIx64 "\">\n", names->digest);
  for (int i = 0; i < lines.count; i++)
    as_text_print(text, "      <ops in=\"%s\" marks=\"%s\"/>\n",
                  as_markup_escape(lines.items[i].name, arena), lines.items[i].body);
  as_text_put(text, "    </graph>\n");
}

typedef struct {
  AsXml *xml;
  const xmlNode *node;
  AsMap unread; // marks, by module
  int room;     // for modules; a file cannot make us list more than could match
} Check;

static bool add_module(void *context, const char *path) {
  Check *c = context;
  as_map_insert(&c->unread, &c->xml->arena, path, strlen(path), NULL)->pointer =
      (void *)as_xml_attribute(c->node, "marks");
  return --c->room > 0;
}

static const char *in_module(const char *path, AsArena *arena) {
  return *path ? as_arena_format(arena, " in '%s'", path) : "";
}

static const char *describe_op(const AsFunction *function, const AsNames *names, int index,
                               AsArena *arena) {
  const AsOp *op = &function->graph.ops[index];
  const char *types = "", *place = as_op_place(function->ops[index].op, arena);
  for (int i = 0; i < AS_MIN(op->rule->operand_count, 4); i++)
    types = as_arena_format(arena, "%s%s %s", types, i ? "," : " of",
                            as_shape_text(function->graph.values[op->operands[i]].layouts, arena));
  return as_arena_format(arena, "'%s'%s%s (%s)", names->ops[index].name, types,
                         in_module(names->ops[index].module, arena), place ? place : "no location");
}

static const char *find_other_op(Check *c, const AsFunction *function, const AsNames *names) {
  AsArena *arena = &c->xml->arena;
  for (int i = 0; i < function->graph.op_count; i++) {
    const AsOpName *op = &names->ops[i];
    if (op->phase == AS_IN_RECOMPUTE)
      continue;
    AsMapEntry *entry = as_map_find(&c->unread, op->module, strlen(op->module));
    char *marks = entry ? entry->pointer : NULL, mark[MARK_DIGITS + 1];
    write_mark(mark, op);
    if (!marks || strncasecmp(marks, mark, MARK_DIGITS) != 0)
      return as_arena_format(arena, "the model has %s, where the plan has %s",
                             describe_op(function, names, i, arena),
                             !marks   ? "no such module"
                             : *marks ? "another op, other arguments or other types"
                                      : "no more ops");
    entry->pointer = marks + MARK_DIGITS;
  }
  return NULL;
}

static bool check_all_read(void *context, const char *path) {
  Check *c = context;
  const AsMapEntry *entry = as_map_find(&c->unread, path, strlen(path));
  return (entry && !*(const char *)entry->pointer) ||
         as_xml_error(c->xml, c->node,
                      "the plan is for another graph: it has ops%s that the model lacks",
                      in_module(path, &c->xml->arena));
}

bool as_fingerprint_check(AsXml *xml, xmlNode *graph, const AsFunction *function,
                          const AsNames *names) {
  if (as_xml_digest(graph, "digest") == names->digest)
    return true;
  Check c = {xml, .room = AS_MAX_OPS};
  AS_EACH_ELEMENT(node, graph) {
    c.node = node;
    if (!as_xml_expand(xml, node, "in", add_module, &c))
      return c.room <= 0 && as_xml_error(xml, node, "a plan has at most %d modules", AS_MAX_OPS);
  }
  const char *difference = find_other_op(&c, function, names);
  if (difference)
    return as_xml_error(xml, graph, "the plan is for another graph: %s", difference);
  AS_EACH_ELEMENT(node, graph) {
    c.node = node;
    if (!as_xml_expand(xml, node, "in", check_all_read, &c))
      return false;
  }
  return as_xml_error(xml, graph,
                      "the plan is for another graph: it has the same ops, but in another order or "
                      "joined to other operands, arguments or outputs");
}
