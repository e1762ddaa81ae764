// Acts on the settings that decide what the passes run with: a plan file, and a count of devices.

#pragma once

#include "passes/analysis/pass.h"

// Takes the settings that a plan file stores, and chooses a mesh for a count of devices. Call it
// with the options on the module, before the first pass. Calling it again does nothing.
bool as_module_prepare(MlirOperation module, const AsHost *host);
