// Numbers are read and written with a point, whatever locale the host program has set.

#pragma once

#include <locale.h>

// Switches this thread to the "C" locale, and returns what to give `as_locale_leave`.
static inline locale_t as_locale_enter(void) {
  return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static inline void as_locale_leave(locale_t previous) {
  locale_t ours = uselocale(previous);
  if (ours != previous)
    freelocale(ours);
}
