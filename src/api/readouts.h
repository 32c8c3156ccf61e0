// Judges a model by its vectors, whether or not it was trained with labels.
#pragma once

#include "api/selection.h"
#include "search/embedding.h"
#include "train/metrics.h"

namespace flashcaps::api {

struct Readouts {
  train::Metrics neighbors;
  train::Metrics linear;
  std::optional<int64_t> fitted_on;  // Training images; none if the scored images were cross-validated.

  Json to_json(const std::string& features) const;
};

// Fits on the data's training images, at most `limit` of them unless that is 0, and scores the selection. Without
// training images apart from those, it cross-validates on the selection.
Readouts score_readouts(const search::Embedder& embedder, const data::Dataset& dataset, const Selection& scored,
                        int64_t limit);

}  // namespace flashcaps::api
