#pragma once

#include "data/picture.h"

namespace flashcaps::data {

// The share of the brighter picture's variance that no function of the other's values explains, band by band, in the
// best of its orientations. It is near 0 if they differ only in tone, as after a change of brightness, contrast or
// gamma.
double unexplained_by_tone(const Picture& one, const Picture& other);

}  // namespace flashcaps::data
