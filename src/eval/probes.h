// Judges a model by its vectors, whether or not it was trained with labels.
#pragma once

#include "eval/selection.h"
#include "search/embedding.h"
#include "tasks/metrics.h"

namespace flashcaps::eval {

struct Probes {
  ProbeScores scores;
  tasks::Metrics linear;
};

// Fits on the data's training images, at most `limit` of them unless that is 0, and scores the selection. Without
// training images apart from those, it cross-validates on the selection.
Probes score_probes(const search::Embedder& embedder, const data::Dataset& dataset, const Selection& scored,
                    int64_t limit);

}  // namespace flashcaps::eval
