#include "passes/pipeline/formats.h"

#include "passes/emit/emit.h"
#include "passes/emit/report/report.h"
#include "passes/pipeline/prepare.h"

#include <string.h>

// A form is written from the IR, or reported from its figures.
typedef struct {
  const char *name;
  bool (*write)(AsPass *pass, AsText *text);
  void (*report)(AsPass *pass, const AsFigures *figures, AsText *text);
} Form;

static const Form forms[] = {
    {"python", .write = as_emit_python},      {"plan", .write = as_emit_plan},
    {"json", .report = as_report_json},       {"html", .report = as_report_html},
    {"summary", .report = as_report_summary},
};

const char *as_form_name(int index) {
  return index < AS_COUNT(forms) ? forms[index].name : NULL;
}

static bool find_form(const Form **form, const char *name, AsDiag *diag) {
  for (*form = forms; *form < forms + AS_COUNT(forms); ++*form)
    if (strcasecmp(name, (*form)->name) == 0)
      return true;
  as_diag_error(diag, NULL, "unknown form '%s'", name);
  as_diag_hint(diag, "the forms are %s", as_names_join(as_form_name, &diag->arena));
  diag->status = AS_BAD_USAGE;
  return false;
}

static bool write_report(const Form *form, AsPass *pass, AsText *text, AsText *summary) {
  MlirOperation function;
  AsFigures figures;
  if (!as_pass_find_main(pass, &function) || !as_figures_compute_timeline(&figures, pass, function))
    return false;
  form->report(pass, &figures, text);
  if (summary && form->report != as_report_summary)
    as_report_summary(pass, &figures, summary);
  return true;
}

bool as_form_write(const char *name, MlirOperation module, const AsHost *host, AsText *text,
                   AsText *summary) {
  const Form *form = NULL;
  AsPass pass = {0};
  bool ok = !name ||
            (find_form(&form, name, host->diag) && as_pass_begin(&pass, module, host) &&
             (form->write ? form->write(&pass, text) : write_report(form, &pass, text, summary)));
  as_pass_end(&pass);
  if (ok && summary && (!form || form->write)) {
    AsDiag unheard = {0}; // a module with no main function has no summary, and that is no fault
    as_form_write("summary", module, &(AsHost){&unheard}, summary, NULL);
    as_diag_release(&unheard);
  }
  return ok;
}
