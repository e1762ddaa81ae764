// What the page shows, as JSON for its scripts.

#pragma once

#include "passes/analysis/predict.h"

// `figures` must have its timeline.
void as_report_data(AsPass *pass, const AsFigures *figures, AsText *text);
