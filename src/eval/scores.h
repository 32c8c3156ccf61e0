// What an evaluation can find beyond the task's own metrics. Result records and reports hold these as JSON.
#pragma once

#include "base/json.h"
#include "tasks/metrics.h"

namespace flashcaps::eval {

// What stands beside every score.
struct Caveats {
  std::string split;
  int64_t seen = 0;         // Images left out, since the model has learnt from them.
  int64_t skipped = 0;      // Unreadable images, in the splits that were scored.
  int64_t chose_epoch = 0;  // Images among those scored that chose the best epoch, or a threshold.
  int64_t unchecked = 0;    // Images among those scored that the user's own loop may have taught the model.
  int64_t folds = 0;  // If not 0, these are training images, each scored by a head that was fitted without its fold.
};
FLASHCAPS_JSON_FIELDS(Caveats, split, seen, skipped, chose_epoch, unchecked, folds)

struct GroupScores {
  tasks::Metrics metrics;
  int64_t mixed = 0;  // Groups that are left out, since their images have different labels.
};

struct PairHits {
  double accuracy = 0;      // The fraction of pairs with both labels right.
  double labels_found = 0;  // The fraction of their labels that are in the answers.
};
FLASHCAPS_JSON_FIELDS(PairHits, accuracy, labels_found)

// With the head sliding over the feature map, on its two halves alone, and on the whole map at once.
struct PairScores : PairHits {
  int64_t count = 0;
  PairHits halves;
  PairHits whole_map;
};
FLASHCAPS_JSON_FIELDS(PairScores, count, accuracy, labels_found, halves, whole_map)

struct WarpScore {
  std::string warp;
  double strength;
  double accuracy;
};

// Of a layer that routes matrix capsules: how many of its parents carry mass in the average window, and in any.
struct CarryingParents {
  std::string layer;
  int64_t parents;
  double mean_carrying;
  int64_t ever_carrying;
};
FLASHCAPS_JSON_FIELDS(CarryingParents, layer, parents, mean_carrying, ever_carrying)

struct ProbeScores {
  std::string features;
  double knn_accuracy;
  double linear_accuracy;
  int64_t neighbors;
  std::optional<int64_t> fitted_on;  // Training images; none if the scored images were cross-validated.
};
FLASHCAPS_JSON_FIELDS(ProbeScores, features, knn_accuracy, linear_accuracy, neighbors, fitted_on)

}  // namespace flashcaps::eval
