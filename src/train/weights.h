// What `--weights` can name.
#pragma once

#include "train/classifier.h"

namespace flashcaps::train {

inline constexpr int kWeightsFormat = 1;

struct Weights {
  std::string name;    // Finds them again from any directory.
  std::string family;  // Of the network that learnt them.
  Json settings;       // Its settings, and others that suit them.
  data::Preprocessing input;
  std::vector<std::string> classes;  // Empty without a head of ours.
  nn::NamedTensors tensors;          // In fp32, under our names.
  Provenance provenance;             // Empty unless they are a model's.
  bool learnt_deep_images = false;

  // The model that they start unless the user names another.
  std::string usual_model() const;
  // For resolve_settings().
  Json presets_for(const std::string& model) const;
};

// `name` is a model file, a run folder, a shipped name, hf-hub:OWNER/NAME, or a copy of a timm ResNet-18's file or of
// its folder.
Weights open_weights(const std::string& name);

}  // namespace flashcaps::train
