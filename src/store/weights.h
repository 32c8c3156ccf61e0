// What `--weights` can name.
#pragma once

#include "store/classifier.h"

namespace flashcaps::store {

inline constexpr int kWeightsFormat = 1;
// It takes any backbone.
inline constexpr const char* kPresetOfBackbones = "attention-capsnet";

struct Weights {
  std::string name;         // Finds them again from any directory.
  std::string preset;       // That they start, unless the user names another.
  config::Values defaults;  // What they suggest in place of a preset's own.
  data::Preprocessing input;
  nn::NamedTensors tensors;                 // In fp32, under our names.
  bool is_pretrained = false;               // Their backbone is a published one, through any number of runs.
  std::shared_ptr<const Classifier> model;  // Null unless they are a model's. It is on the CPU.
  std::string learnt_by;                    // The preset whose network they are of.

  // Of their tensors.
  uint64_t digest() const;
};

// `name` is a model file, a run folder, a shipped name, hf-hub:OWNER/NAME, or a copy of a published backbone's file or
// of its folder.
Weights open_weights(const std::string& name);

}  // namespace flashcaps::store
