// Training images that show no whole object. They teach a head that slides to keep quiet between two objects.
#pragma once

#include "base/random.h"
#include "data/batches.h"

namespace flashcaps::data {

// Turns about `fraction` of the batch into decoys: rolled along one axis by at least an eighth of it, and labelled -1.
// What happens to image i depends only on random[rows[i]]. -> [B], true for the decoys
at::Tensor make_decoys(Batch& batch, double fraction, const Random& random);

}  // namespace flashcaps::data
