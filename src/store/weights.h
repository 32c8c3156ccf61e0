// What `--weights` can name.
#pragma once

#include "store/classifier.h"

namespace flashcaps::store {

inline constexpr int kWeightsFormat = 1;

struct Weights {
  std::string name;    // Finds them again from any directory.
  std::string family;  // Of the network that learnt them.
  config::ModelOptions options;
  config::Defaults add_default_head = [](config::Options& /*options*/) {};  // The head that suits a bare backbone.
  data::Preprocessing input;
  std::vector<std::string> classes;  // Empty without a head of ours.
  nn::NamedTensors tensors;          // In fp32, under our names.
  Provenance provenance;             // Empty unless they are a model's.
  bool learnt_deep_images = false;
  bool is_pretrained = false;  // Their backbone is a published one, through any number of runs.

  std::shared_ptr<const Classifier> model;  // Null unless they are a model's. It is on the CPU.

  // The model that they start unless the user names another.
  std::string usual_model() const;
  // Of their tensors.
  uint64_t digest() const;
  // What they suggest in place of the defaults of that model.
  config::Defaults defaults_for(const std::string& model) const;
};

// `name` is a model file, a run folder, a shipped name, hf-hub:OWNER/NAME, or a copy of a published backbone's file or
// of its folder.
Weights open_weights(const std::string& name);

}  // namespace flashcaps::store
