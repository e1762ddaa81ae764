// Buckets and waits, as the IR spells them. See docs/schedule.md.

#pragma once

#include "passes/schedule/order.h"

// Links the members and the waits of each bucket in the listing. Fails unless they can be run.
bool as_buckets_read(AsListing *listing, AsPass *pass);

// Rewrites the listing's function in the given order. The listing is then out of date.
void as_buckets_write(AsOrder *order, AsPass *pass);
