// The way out of the autoshard dialect: its ops become calls to the runtime library.

#pragma once

#include "lib/sharding/site.h"
#include "passes/analysis/pass.h"

// Its sizes are codes, as those of `layouts` are.
AsSite as_hop_site(const AsHop *hop, const AsLayouts *layouts);

bool as_pass_to_calls(AsPass *pass);

// Converts one function of the module, which must be the only one ever to be. It may also be a
// whole function, whose reshards then vanish. `collective_count` receives how many it had.
bool as_function_to_calls(AsPass *pass, MlirOperation function, int *collective_count);
