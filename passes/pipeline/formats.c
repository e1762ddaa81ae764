#include "passes/pipeline/formats.h"

#include "passes/emit/emit.h"
#include "passes/emit/report/report.h"
#include "passes/emit/stablehlo.h"
#include "passes/pipeline/run_stage.h"
#include "passes/plan_file/file.h"

#include <string.h>

// A format is written from the IR, or reported from its figures.
typedef struct {
  const char *name;
  bool (*write)(AsPass *pass, AsText *text);
  void (*report)(AsPass *pass, const AsPrediction *prediction, AsText *text);
  bool lowers; // it is written from the lowered program
} Format;

static const Format formats[] = {
    {"python", .write = as_emit_python, .lowers = true},
    {"stablehlo", .write = as_emit_stablehlo},
    {"plan", .write = as_emit_plan},
    {"json", .report = as_report_json},
    {"html", .report = as_report_html},
    {"summary", .report = as_report_summary},
};

const char *as_format_name(int index) {
  return index < AS_COUNT(formats) ? formats[index].name : NULL;
}

bool as_format_lowers(const char *name) {
  for (const Format *format = formats; format < formats + AS_COUNT(formats); format++)
    if (strcasecmp(name, format->name) == 0)
      return format->lowers;
  return false;
}

static bool find_format(const Format **format, const char *name, AsDiag *diag) {
  for (*format = formats; *format < formats + AS_COUNT(formats); ++*format)
    if (strcasecmp(name, (*format)->name) == 0)
      return true;
  as_diag_error(diag, NULL, "unknown form '%s'", name);
  as_diag_hint(diag, "the formats are %s", as_names_join(as_format_name, &diag->arena));
  diag->status = AS_BAD_USAGE;
  return false;
}

static bool write_report(const Format *format, AsPass *pass, AsText *text, AsText *summary) {
  MlirOperation function;
  AsPrediction prediction;
  if (!as_pass_find_main(pass, &function) || !as_predict(&prediction, pass, function, true))
    return false;
  format->report(pass, &prediction, text);
  if (summary && format->report != as_report_summary)
    as_report_summary(pass, &prediction, summary);
  return true;
}

bool as_format_write(const char *name, MlirOperation module, const AsHost *host, AsText *text,
                     AsText *summary) {
  const Format *format = NULL;
  AsPass pass = {0};
  bool ok =
      !name ||
      (find_format(&format, name, host->diag) &&
       (!format->lowers || as_stage_run(AS_STAGE_LOWER, module, host)) &&
       as_pass_begin(&pass, module, host) &&
       (format->write ? format->write(&pass, text) : write_report(format, &pass, text, summary)));
  as_pass_end(&pass);
  if (ok && summary && (!format || format->write)) {
    AsDiag unheard = {0}; // a module with no main function has no summary, and that is no fault
    as_format_write("summary", module, &(AsHost){&unheard}, summary, NULL);
    as_diag_release(&unheard);
  }
  return ok;
}
