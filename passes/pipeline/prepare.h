// Settings that must be acted on before any pass can run, and what propagation leaves for reports.

#pragma once

#include "passes/analysis/pass.h"

#define AS_SETTING_DEVICES "autoshard.devices"     // a count, in place of the mesh
#define AS_SETTING_EXPLAIN "autoshard.explain"     // ["GLOB", ...]; the answers are notes
#define AS_SETTING_SAVE_PLAN "autoshard.save_plan" // unit; `as_emit_plan` needs it

// On a function: {cost_seconds, peak_bytes, fits} of the usual plans.
#define AS_ATTR_DATA_PARALLEL "autoshard.data_parallel"
#define AS_ATTR_FSDP "autoshard.fsdp"

// Takes the settings that a plan file stores, and chooses a mesh for a count of devices. Call it
// with the options on the module, before the first pass. Calling it again does nothing.
bool as_module_prepare(MlirOperation module, const AsHost *host);

// Writes the plan file that propagation has left on the module.
bool as_emit_plan(AsPass *pass, AsText *text);
