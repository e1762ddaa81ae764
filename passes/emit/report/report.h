// Describes a per-rank program to people and to their scripts. Each of these appends to `text`,
// and wants a prediction with its timeline.

#pragma once

#include "passes/analysis/predict.h"

// One screen of plain text, with no control character but the line ends.
void as_report_summary(AsPass *pass, const AsPrediction *prediction, AsText *text);
// The placements, the collectives, the figures and the summary.
void as_report_json(AsPass *pass, const AsPrediction *prediction, AsText *text);
// A page that needs no other file.
void as_report_html(AsPass *pass, const AsPrediction *prediction, AsText *text);
