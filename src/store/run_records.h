// What a run notes about its own course. Its files hold these as JSON.
#pragma once

#include <functional>
#include <map>

#include "base/json.h"

namespace flashcaps::store {

// A layer is a parameter's name without its last part, and includes its norm.
struct TransferredLayers {
  std::vector<std::string> loaded;
  std::vector<std::string> left;     // Of the weights.
  std::vector<std::string> started;  // Of the model.
};

inline void to_json(Json& json, const TransferredLayers& layers) {
  json = {{"loaded", layers.loaded}, {"left", layers.left}, {"new", layers.started}};
}

// What multiplies the learning rate of the transferred layers.
struct TransferRates {
  double backbone;
  double head;
};
FLASHCAPS_JSON_FIELDS(TransferRates, backbone, head)

// A row of metrics.csv. Accuracies need labels, and the `val` fields need validation images.
struct EpochMetrics {
  int64_t epoch = 0;
  int64_t step = 0;
  double lr = 0;
  double loss = 0;
  std::map<std::string, double> loss_terms;
  std::optional<double> accuracy, val_loss, val_accuracy, val_balanced_accuracy, val_f1, val_auc, val_average_precision;
  double seconds = 0;

  static constexpr std::array kScores{std::pair{"accuracy", &EpochMetrics::accuracy},
                                      std::pair{"val_loss", &EpochMetrics::val_loss},
                                      std::pair{"val_accuracy", &EpochMetrics::val_accuracy},
                                      std::pair{"val_balanced_accuracy", &EpochMetrics::val_balanced_accuracy},
                                      std::pair{"val_f1", &EpochMetrics::val_f1},
                                      std::pair{"val_auc", &EpochMetrics::val_auc},
                                      std::pair{"val_average_precision", &EpochMetrics::val_average_precision}};
};

// Returns whether the run is to end with this epoch.
using EpochVisitor = std::function<bool(const EpochMetrics&)>;

inline void to_json(Json& json, const EpochMetrics& row) {
  json = {{"epoch", row.epoch}, {"step", row.step}, {"lr", row.lr}, {"loss", row.loss}};
  json.update(row.loss_terms);
  for (const auto& [name, score] : EpochMetrics::kScores) {
    // A mean over classes may be undefined, and still needs its column.
    const bool is_over_classes = score == &EpochMetrics::val_balanced_accuracy || score == &EpochMetrics::val_f1 ||
                                 score == &EpochMetrics::val_auc;
    if (row.*score || (is_over_classes && row.val_accuracy)) json[name] = row.*score;
  }
  json["seconds"] = row.seconds;
}

inline void from_json(Json json, EpochMetrics& row) {
  row = {.epoch = json.at("epoch"),
         .step = json.at("step"),
         .lr = json.at("lr"),
         .loss = json.at("loss"),
         .seconds = json.at("seconds")};
  for (const auto& [name, score] : EpochMetrics::kScores) {
    if (!json[name].is_null()) row.*score = json[name].get<double>();
    json.erase(name);
  }
  for (const char* name : {"epoch", "step", "lr", "loss", "seconds"}) json.erase(name);
  json.get_to(row.loss_terms);
}

}  // namespace flashcaps::store
