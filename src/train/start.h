// What a run starts from: its options, resolved once, and the weights that they name.
#pragma once

#include "store/weights.h"
#include "train/process_group.h"

namespace flashcaps::train {

struct Start {
  config::Options options;
  std::optional<store::Weights> weights;
  bool may_choose_weights = false;  // The user has left them and the network to the data.
  std::string reason;               // Why the data chose them, if it did.
};

// With weights that are open already, or with none.
Start start_from(const config::Asked& asked, std::optional<store::Weights> weights);

// A run that has a checkpoint may have no need to open its first weights.
Start resolve_start(const config::Asked& asked, bool opens_weights = true);

// How to read a new run's data. If its weights are still open, that suits photographs, which are then decoded only
// once.
data::Geometry geometry_to_load(const Start& start);

// The start of a run that may choose its weights: a pretrained backbone for photographs. Throws if that cannot be had.
Start choose_weights(const config::Asked& asked, const data::Dataset& dataset);

// Decides what the options leave to the machine, so that config.json repeats the run from anywhere.
config::Config final_config(const Start& start, at::Device device, const ProcessGroup& ranks = {});

// Of those that differ from their defaults, and yet cannot act as meant.
void warn_of_idle_options(const Start& start, const data::Dataset& dataset);

}  // namespace flashcaps::train
