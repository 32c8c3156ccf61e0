// What a run starts from: its options, resolved once, and the weights that they name.
#pragma once

#include "store/weights.h"
#include "train/process_group.h"

namespace flashcaps::train {

struct Start {
  config::Options options;
  std::optional<store::Weights> weights;
};

// A run that has a checkpoint may have no need to open its first weights.
Start resolve_start(const config::Asked& asked, bool opens_weights = true);

// Decides what the options leave to the machine, so that config.json repeats the run from anywhere.
config::Config settle(const Start& start, at::Device device, const ProcessGroup& ranks = {});

// Of those that differ from their defaults, and yet cannot act as meant.
void warn_of_idle_options(const Start& start, const data::Dataset& dataset);

}  // namespace flashcaps::train
