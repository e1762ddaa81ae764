// Reads buckets and waits, as the IR spells them. See docs/schedule.md.

#pragma once

#include "passes/analysis/rank_program.h"

// Links the members and the waits of each bucket. Fails unless they can be run.
bool as_buckets_read(AsListing *listing, AsPass *pass);
