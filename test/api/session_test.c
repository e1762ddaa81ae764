// The C API, called as its header describes.

#include "test/unit/suite.h"

#include <autoshard/autoshard.h>
#include <locale.h>
#include <mlir-c/RegisterEverything.h>
#include <stdlib.h>
#include <string.h>

static const char model[] =
    "module { func.func @main(%x: tensor<8x64xf32>, %w: tensor<64x16xf32> {autoshard.name = \"w\"})"
    "    -> tensor<8x16xf32> {\n"
    "  %y = \"my.matmul\"(%x, %w) : (tensor<8x64xf32>, tensor<64x16xf32>) -> tensor<8x16xf32>\n"
    "  return %y : tensor<8x16xf32> } }";

typedef struct {
  MlirContext context;
  MlirModule module;
  MlirPassManager manager;
  AutoshardSession *session;
  FILE *log; // of everything that the callbacks get
  char *text;
  size_t bytes;
} Fixture;

static void log_diagnostic(AutoshardSeverity severity, const char *place, const char *text,
                           const char *hint, void *log) {
  fprintf(log, "%c|%s|%s|%s\n", "EWN"[severity], place, text, hint);
}

static void log_placement(const char *name, const char *placement, void *log) {
  fprintf(log, "%s=%s;", name, placement);
}

static void log_text(MlirStringRef text, void *log) {
  fwrite(text.data, 1, text.length, log);
}

static MlirModule parse(const Fixture *f) {
  return mlirModuleFromOperation(
      mlirOperationCreateParse(f->context, mlirStringRefCreateFromCString(model),
                               mlirStringRefCreateFromCString("model.mlir")));
}

static void begin(Fixture *f) {
  *f = (Fixture){mlirContextCreateWithThreading(false)};
  CU_ASSERT(autoshard_register_dialect(f->context));
  f->module = parse(f);
  f->manager = mlirPassManagerCreate(f->context);
  f->log = open_memstream(&f->text, &f->bytes);
  f->session = autoshard_session_create(log_diagnostic, f->log);
}

static void end(Fixture *f) {
  autoshard_session_destroy(f->session); // before the manager, which is allowed
  mlirPassManagerDestroy(f->manager);
  mlirModuleDestroy(f->module);
  mlirContextDestroy(f->context);
  fclose(f->log);
  free(f->text);
}

static bool logged(Fixture *f, const char *part) {
  fflush(f->log);
  return strstr(f->text, part);
}

static void set(Fixture *f, const char *name, const char *value) {
  CU_ASSERT_EQUAL(autoshard_session_set_option(f->session, name, value), AUTOSHARD_OK);
}

static void add(Fixture *f, const char *passes) {
  CU_ASSERT_EQUAL(autoshard_session_add_pipeline(f->session, f->manager, passes), AUTOSHARD_OK);
}

static bool run(Fixture *f) {
  return mlirLogicalResultIsSuccess(
      mlirPassManagerRunOnOp(f->manager, mlirModuleGetOperation(f->module)));
}

static AutoshardStatus print(Fixture *f, const char *form) {
  return autoshard_session_print(f->session, f->module, form, log_text, f->log);
}

static AutoshardStatus read_placements(Fixture *f) {
  return autoshard_session_read_placements(f->session, f->module, log_placement, f->log);
}

static void pin_columns(Fixture *f) {
  set(f, "mesh", "x=2");
  set(f, "place", "arg0=R");
  set(f, "place", "w=S(1)");
  set(f, "place", "out0=S(1)");
}

static void an_op_without_a_rule_is_replicated_with_a_warning(void) {
  Fixture f;
  begin(&f);
  pin_columns(&f);
  add(&f, NULL);
  CU_ASSERT(run(&f));
  CU_ASSERT(logged(&f, "W|model.mlir:2:8|no sharding rule covers 'my.matmul'"));
  CU_ASSERT_EQUAL(print(&f, "json"), AUTOSHARD_OK);
  CU_ASSERT(logged(&f, "\"kind\": \"all_gather\""));
  end(&f);
}

static void a_rule_shards_it(void) {
  Fixture f;
  begin(&f);
  add(&f, NULL); // options are read when the passes run
  pin_columns(&f);
  CU_ASSERT_EQUAL(autoshard_session_add_rule(f.session, "my.matmul", "m k, k n -> m n; linear 0 1"),
                  AUTOSHARD_OK);
  CU_ASSERT(run(&f));
  CU_ASSERT_EQUAL(read_placements(&f), AUTOSHARD_OK);
  CU_ASSERT_EQUAL(print(&f, "json"), AUTOSHARD_OK);
  CU_ASSERT(logged(&f, "arg0=R;w=S(1);out0=S(1);"));
  CU_ASSERT(logged(&f, "\"collectives\": []"));
  CU_ASSERT_FALSE(logged(&f, "W|"));
  end(&f);
}

static void a_refused_value_leaves_the_session_unchanged(void) {
  static const struct {
    const char *name, *value;
    AutoshardStatus status;
    const char *message;
  } cases[] = {
      {"mesh", "x=0", AUTOSHARD_BAD_USAGE, "E|--mesh|bad mesh 'x=0'"},
      {"mash", "x=2", AUTOSHARD_BAD_USAGE, "E||unknown option 'mash'|the options are mesh,"},
      {"memory-limit", "lots", AUTOSHARD_BAD_USAGE, "expected a size"},
      {"devices", "4", AUTOSHARD_BAD_USAGE, "not both"},
      {"mesh", NULL, AUTOSHARD_BAD_USAGE, "needs a name and a value"},
      {"rules", "absent.rules", AUTOSHARD_BAD_INPUT, "E|absent.rules|cannot read it"},
  };
  Fixture f;
  begin(&f);
  pin_columns(&f);
  for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
    CU_ASSERT_EQUAL(autoshard_session_set_option(f.session, cases[i].name, cases[i].value),
                    cases[i].status);
    CU_ASSERT(logged(&f, cases[i].message));
  }
  CU_ASSERT_EQUAL(autoshard_session_add_rule(f.session, "my.matmul", "m k, k n"),
                  AUTOSHARD_BAD_INPUT);
  CU_ASSERT_EQUAL(autoshard_session_add_rule(f.session, "my.a", "m -> m\nmy.b = m -> m"),
                  AUTOSHARD_BAD_INPUT);
  CU_ASSERT(logged(&f, "E|the rule for 'my.matmul'"));
  CU_ASSERT_EQUAL(autoshard_session_add_pipeline(f.session, f.manager, "no-such-pass"),
                  AUTOSHARD_BAD_USAGE);
  add(&f, NULL);
  CU_ASSERT(run(&f));
  CU_ASSERT_EQUAL(print(&f, "json"), AUTOSHARD_OK);
  CU_ASSERT(logged(&f, "\"mesh\": \"x=2\""));
  end(&f);
}

static void the_status_says_why_a_run_failed(void) {
  Fixture f;
  begin(&f);
  add(&f, NULL);
  CU_ASSERT_FALSE(run(&f));
  CU_ASSERT_EQUAL(autoshard_session_get_status(f.session), AUTOSHARD_BAD_USAGE);
  set(&f, "mesh", "x=2");
  set(&f, "memory-limit", "100");
  CU_ASSERT_FALSE(run(&f));
  CU_ASSERT_EQUAL(autoshard_session_get_status(f.session), AUTOSHARD_NO_FIT);
  CU_ASSERT_EQUAL(read_placements(&f), AUTOSHARD_BAD_INPUT);
  CU_ASSERT_EQUAL(print(&f, "json"), AUTOSHARD_BAD_INPUT);
  set(&f, "memory-limit", "1GB");
  CU_ASSERT(run(&f));
  CU_ASSERT_EQUAL(autoshard_session_get_status(f.session), AUTOSHARD_OK);
  CU_ASSERT_EQUAL(print(&f, "jason"), AUTOSHARD_BAD_USAGE);
  end(&f);
}

static void passes_are_added_one_by_one_and_serve_several_modules(void) {
  Fixture f;
  begin(&f);
  mlirRegisterAllPasses();
  pin_columns(&f);
  set(&f, "keep-plan", "true");
  add(&f, "autoshard-tag");
  add(&f, "canonicalize, autoshard-propagate");
  add(&f, "autoshard-partition{rank=1},cse,autoshard-schedule");
  for (int i = 0; i < 2; i++) {
    mlirModuleDestroy(f.module);
    f.module = parse(&f);
    CU_ASSERT(run(&f));
  }
  CU_ASSERT_FALSE(logged(&f, "unused"));
  CU_ASSERT_EQUAL(print(&f, "plan"), AUTOSHARD_OK);
  mlirOperationPrint(mlirModuleGetOperation(f.module), log_text, f.log);
  CU_ASSERT(logged(&f, "name=\"w\" placement=\"S(1)\""));
  CU_ASSERT(logged(&f, "autoshard.rank = 1"));
  end(&f);
}

static void registered_passes_are_known_to_mlirs_parser(void) {
  Fixture f;
  begin(&f);
  autoshard_register_passes();
  autoshard_register_passes();
  MlirStringRef text =
      mlirStringRefCreateFromCString("builtin.module(autoshard-pipeline{mesh=x=2 place=w=S(0)})");
  CU_ASSERT(mlirLogicalResultIsSuccess(
      mlirParsePassPipeline(mlirPassManagerGetAsOpPassManager(f.manager), text, log_text, f.log)));
  CU_ASSERT(run(&f));
  CU_ASSERT_EQUAL(read_placements(&f), AUTOSHARD_OK);
  CU_ASSERT(logged(&f, "w=S(0);"));
  end(&f);
}

static void the_callers_locale_changes_nothing(void) {
  Fixture runs[2];
  for (Fixture *f = runs; f < runs + 2; f++) {
    CU_ASSERT_PTR_NOT_NULL(setlocale(LC_NUMERIC, f == runs ? "comma" : "C"));
    begin(f);
    pin_columns(f);
    set(f, "explain", "w");
    CU_ASSERT_EQUAL(
        autoshard_session_add_rule(f->session, "my.matmul", "m k, k n -> m n; flops 2.5"),
        AUTOSHARD_OK);
    add(f, NULL);
    CU_ASSERT(run(f));
    CU_ASSERT_EQUAL(print(f, "html"), AUTOSHARD_OK);
    CU_ASSERT_STRING_EQUAL(localeconv()->decimal_point, f == runs ? "," : ".");
    fflush(f->log);
  }
  CU_ASSERT_STRING_EQUAL(runs[0].text, runs[1].text);
  end(&runs[0]);
  end(&runs[1]);
}

SUITE(CASE(the_callers_locale_changes_nothing),
      CASE(an_op_without_a_rule_is_replicated_with_a_warning), CASE(a_rule_shards_it),
      CASE(a_refused_value_leaves_the_session_unchanged), CASE(the_status_says_why_a_run_failed),
      CASE(passes_are_added_one_by_one_and_serve_several_modules),
      CASE(registered_passes_are_known_to_mlirs_parser))
