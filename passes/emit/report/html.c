// Puts the page together. Its markup, style and scripts are files in this folder, which the build
// embeds. Users' text is only ever in the data, and the scripts only ever show it as text.

#include "passes/emit/report/report.h"

#include "passes/emit/report/data.h"

#include <assert.h>
#include <string.h>

extern const char as_report_page_html[], as_report_page_css[], as_report_common_js[],
    as_report_overview_js[], as_report_charts_js[], as_report_collectives_js[],
    as_report_modules_js[], as_report_tensor_js[], as_report_stages_js[];

// Copies the markup up to `marker`, and returns what follows the marker.
static const char *copy_until(AsText *text, const char *markup, const char *marker) {
  const char *place = strstr(markup, marker);
  assert(place);
  as_text_append(text, markup, (size_t)(place - markup));
  return place + strlen(marker);
}

// Only "<" can end a script element or open a comment in it, and JSON has it only in strings.
static void write_data(AsPass *pass, const AsPrediction *prediction, AsText *text) {
  AsText data = {0};
  as_report_data(pass, prediction, &data);
  const char *rest = data.data;
  for (const char *bracket; (bracket = strchr(rest, '<')); rest = bracket + 1) {
    as_text_append(text, rest, (size_t)(bracket - rest));
    as_text_put(text, "\\u003c");
  }
  as_text_put(text, rest);
  as_text_release(&data);
}

void as_report_html(AsPass *pass, const AsPrediction *prediction, AsText *text) {
  const char *const scripts[] = {
      as_report_common_js,  as_report_overview_js,    as_report_charts_js, as_report_tensor_js,
      as_report_modules_js, as_report_collectives_js, as_report_stages_js};
  const char *markup = copy_until(text, as_report_page_html, "/* STYLE */");
  as_text_put(text, as_report_page_css);
  markup = copy_until(text, markup, "/* DATA */");
  write_data(pass, prediction, text);
  markup = copy_until(text, markup, "/* SCRIPTS */");
  for (int i = 0; i < AS_COUNT(scripts); i++)
    as_text_put(text, scripts[i]);
  as_text_put(text, markup);
}
