// What functions.c and pipeline.c print with.

#pragma once

#include "passes/emit/python/source.h"

enum { AS_PY_INDENT = 4 };

// What is known of a variable within the function that is being printed.
typedef struct {
  int function; // that the rest is about
  const char *name;
  int last_use; // the statement after which it is deleted, or AS_NONE
  int loop;     // in each trip of which it is made and deleted, or 0
} AsPyLocal;

typedef struct {
  const AsPySource *source;
  AsArena *arena;
  AsText *text;
  AsMap reserved;    // names that no variable may hide
  AsPyLocal *locals; // by variable
  int function;
  AsMap names;                // that it has given: how many variables have asked for each
  const AsPyFunction *callee; // NULL in the program's own functions
  const AsPyStatement *heading;
  int indent;
} AsPyPrinter;

const char *as_py_name(AsPyPrinter *p, int index);
// Writes variables between brackets, over as many lines as they need. With `spreads`, a bundle
// stands for its members.
void as_py_write_list(AsPyPrinter *p, const char *open, const AsPyVariables *list, bool spreads,
                      const char *close);
// Moves to `dead` those of `variables` whose last use is `statement`, if `loop` may delete them.
void as_py_collect_dead(AsPyPrinter *p, const AsPyVariables *variables, int statement, int loop,
                        AsPyVariables *dead);
void as_py_write_deletion(AsPyPrinter *p, const AsPyVariables *dead);
void as_py_write_statement(AsPyPrinter *p, const AsPyStatements *body, int index, int loop);

// Writes a body whose statements are in stages. `results` and `saved` are read by all ranks after
// it.
void as_py_write_stages(AsPyPrinter *p, const AsPyStatements *body, const AsPyVariables *results,
                        const AsPyVariables *saved);
