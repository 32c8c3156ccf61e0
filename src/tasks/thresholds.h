// Where a probability becomes a yes.
#pragma once

#include "tasks/outcomes.h"

namespace flashcaps::tasks {

// A new image is as likely to fall in any gap between n earlier ones, or beyond them, so those can promise a share of
// at most n / (n + 1). This is the least n for a share below 1.
int64_t images_needed_for(double share);

// The highest threshold at which a class can be expected to have the wanted sensitivity on new images, or the lowest
// for the wanted specificity. `units` counts the independent images on that side, which must be enough.
double threshold_for(const Outcomes& held_out, int64_t label, bool is_sensitivity, double wanted, int64_t units);

}  // namespace flashcaps::tasks
