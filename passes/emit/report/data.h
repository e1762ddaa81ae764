// What the page shows, as JSON for its scripts.

#pragma once

#include "passes/analysis/predict.h"

// `prediction` must have its timeline.
void as_report_data(AsPass *pass, const AsPrediction *prediction, AsText *text);
