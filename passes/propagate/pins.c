#include "passes/propagate/pins.h"

#include "lib/support/glob.h"

#include <limits.h>
#include <string.h>

typedef struct {
  const char *glob, *value;
  bool matched;
} Choice;

typedef struct {
  const char *option; // for messages
  const char *attribute;
  int role;     // of the arguments that it is for; AS_NONE if it is for all, and for results
  bool is_mark; // it has globs alone, and sets `mark`
  MlirAttribute mark;
  int count;
  Choice *choices;
} Setting;

typedef struct {
  MlirOperation function;
  AsSide side;
  const char *name;
  MlirAttribute *attributes;
} Change;

typedef struct {
  AsPass *pass;
  AS_LIST(Change) changes;
  AS_LIST(const char *) names; // that could have matched
} Pinning;

// A name may hold "=", and a value may only within parentheses, as in "Shard(dim=0)".
static const char *find_equals(const char *text) {
  int depth = 0;
  for (const char *at = strchr(text, '\0'); at > text;) {
    at--;
    depth += (*at == ')') - (*at == '(');
    if (*at == '=' && depth <= 0)
      return at;
  }
  return NULL;
}

static Choice split_choice(const char *text, const char *equals, AsArena *arena) {
  bool is_spaced = equals > text && equals[-1] == ' ' && equals[1] == ' ';
  return (Choice){as_arena_string(arena, text, (size_t)(equals - text) - is_spaced),
                  equals + 1 + is_spaced};
}

// With no glob, `fallback` stands in if there is one.
static bool read_setting(AsPass *pass, Setting *setting, const char *name, const char *fallback) {
  MlirAttribute list = as_op_get(pass->module, name);
  setting->count = as_attribute_count(list);
  setting->choices = AS_NEW(&pass->arena, Choice, setting->count);
  for (int i = 0; i < setting->count; i++) {
    const char *text = as_attribute_string(mlirArrayAttrGetElement(list, i), &pass->arena);
    if (text && setting->is_mark) {
      setting->choices[i] = (Choice){text, ""};
      continue;
    }
    const char *equals = text ? find_equals(text) : NULL;
    if (!text || (!equals && !fallback)) {
      as_diag_error(pass->diag, setting->option, "expected GLOB=VALUE, not '%s'", text ? text : "");
      as_diag_hint(pass->diag, "for example: --place '*.weight=S(0),R'");
      pass->diag->status = AS_BAD_USAGE;
      return false;
    }
    setting->choices[i] = equals ? split_choice(text, equals, &pass->arena)
                                 : (Choice){fallback, text, .matched = true};
  }
  return true;
}

// The last choice that matches any of the slot's names, or NULL.
static const char *choose(Pinning *p, Setting *setting, const AsSlot *slot) {
  const char *value = NULL;
  for (int n = 0; n < slot->names.count; n++)
    *AS_PUSH(&p->pass->arena, &p->names) = slot->names.items[n];
  for (Choice *choice = setting->choices; choice < setting->choices + setting->count; choice++)
    for (int n = 0; n < slot->names.count; n++)
      if (as_glob_match(choice->glob, slot->names.items[n])) {
        choice->matched = true;
        value = choice->value;
      }
  return value;
}

static bool check_matched(Pinning *p, const Setting *setting, const char *what) {
  for (const Choice *choice = setting->choices; choice < setting->choices + setting->count;
       choice++) {
    if (choice->matched)
      continue;
    as_diag_error(p->pass->diag, as_op_place(p->pass->module, &p->pass->arena),
                  "%s '%s%s%s' matches no %s", setting->option, choice->glob,
                  setting->is_mark ? "" : "=", choice->value, what);
    const char *nearest = NULL;
    int least = INT_MAX;
    for (int i = 0; i < p->names.count; i++) {
      const char *name = p->names.items[i];
      int distance = as_glob_distance(choice->glob, name);
      if (distance < least) {
        least = distance;
        nearest = name;
      }
    }
    if (nearest)
      as_diag_hint(p->pass->diag, "the nearest name is '%s'; '*' matches any text", nearest);
    return false;
  }
  return true;
}

static bool choose_for_side(Pinning *p, Setting *setting, MlirOperation function,
                            const AsSignature *signature, AsSide side) {
  AsPass *pass = p->pass;
  bool is_pin = setting->role == AS_NONE;
  MlirAttribute *attributes = AS_NEW(&pass->arena, MlirAttribute, signature->counts[side]);
  for (int i = 0; i < signature->counts[side]; i++) {
    const AsSlot *slot = &signature->slots[side][i];
    attributes[i] = as_function_get(function, side, i, setting->attribute);
    const char *value = is_pin || slot->role == setting->role ? choose(p, setting, slot) : NULL;
    if (!value || (setting->role == AS_PARAMETER && !setting->is_mark && !slot->trained))
      continue;
    attributes[i] = setting->is_mark ? setting->mark : as_string_attribute(pass->context, value);
    int layout;
    if (is_pin &&
        !as_dialect_read_layout(&layout, attributes[i], slot->layouts,
                                as_arena_format(&pass->arena, "'%s'", slot->names.items[0]),
                                slot->location, pass->diag))
      return false;
  }
  *AS_PUSH(&pass->arena, &p->changes) = (Change){function, side, setting->attribute, attributes};
  return true;
}

static bool choose_all(Pinning *p, Setting *setting, AsSide last_side, const char *what) {
  p->names.count = 0;
  if (setting->count == 0)
    return true;
  AS_EACH_OP(op, as_op_body(p->pass->module)) {
    if (!as_op_is_function(op) || as_op_has(op, AS_ATTR_PER_RANK))
      continue;
    AsSignature signature;
    if (!as_signature_read(&signature, p->pass, op))
      return false;
    for (AsSide side = AS_ARGUMENT; side <= last_side; side++)
      if (!choose_for_side(p, setting, op, &signature, side))
        return false;
  }
  return check_matched(p, setting, what);
}

bool as_pass_apply_pins(AsPass *pass) {
  Pinning p = {pass};
  Setting pins = {"--place", AS_ATTR_PLACEMENT, AS_NONE},
          optimizers = {"--optimizer", AS_ATTR_OPTIMIZER, AS_PARAMETER};
  Setting inputs = {"--whole-input", AS_ATTR_WHOLE_INPUT, AS_INPUT, .is_mark = true,
                    mlirUnitAttrGet(pass->context)};
  Setting shared = {"--every-stage", AS_ATTR_STAGE, AS_PARAMETER, .is_mark = true,
                    as_integer_attribute(pass->context, AS_NONE)};
  if (!read_setting(pass, &pins, AS_SETTING_PINS, NULL) ||
      !read_setting(pass, &optimizers, AS_SETTING_OPTIMIZERS, "*") ||
      !read_setting(pass, &inputs, AS_SETTING_WHOLE_INPUTS, NULL) ||
      !read_setting(pass, &shared, AS_SETTING_EVERY_STAGE, NULL))
    return false;
  for (int i = 0; i < optimizers.count; i++)
    if (!as_optimizers_parse(&(AsOptimizers){0}, optimizers.choices[i].value, optimizers.option,
                             pass->diag))
      return false;
  if (!choose_all(&p, &pins, AS_RESULT, "parameter, input or output") ||
      !choose_all(&p, &optimizers, AS_ARGUMENT, "parameter") ||
      !choose_all(&p, &inputs, AS_ARGUMENT, "input") ||
      !choose_all(&p, &shared, AS_ARGUMENT, "parameter"))
    return false;
  for (const Change *c = p.changes.items; c && c < p.changes.items + p.changes.count; c++)
    as_function_set(c->function, c->side, c->name, c->attributes);
  return true;
}

bool as_pass_is_placed(AsPass *pass, const AsSlot *slot) {
  Setting pins = {"--place", AS_ATTR_PLACEMENT, AS_NONE};
  return read_setting(pass, &pins, AS_SETTING_PINS, NULL) && choose(&(Pinning){pass}, &pins, slot);
}
