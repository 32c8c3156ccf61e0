#pragma once

#include <set>

#include "train/weights.h"

namespace flashcaps::train {

// What a model takes from other weights. A layer is a parameter's name without its last part, and includes its norm.
struct Transfer {
  nn::NamedTensors tensors;
  std::set<std::string> frozen;     // Of those tensors.
  bool backbone_is_frozen = false;  // All of it.

  std::vector<std::string> loaded_layers;
  std::vector<std::string> left_layers;  // Of the weights.
  std::vector<std::string> new_layers;   // Of the model.

  Json to_json() const { return {{"loaded", loaded_layers}, {"left", left_layers}, {"new", new_layers}}; }
  std::string describe() const;
};

// Finds the layers that fit, and lowers or zeroes their rates in the unallocated model as the settings say. Throws
// unless a layer of the backbone fits.
Transfer transfer(const Weights& weights, Classifier& classifier, const Settings& settings);

}  // namespace flashcaps::train
