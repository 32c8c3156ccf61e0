#pragma once

#include <set>

#include "train/kinship.h"

namespace flashcaps::train {

// What a model takes from other weights.
struct Transfer {
  nn::NamedTensors tensors;
  std::set<std::string> frozen;     // Of those tensors.
  bool backbone_is_frozen = false;  // All of it, but for the blocks that `unfreeze` names.
};

// Finds the layers that fit, and notes them in the classifier. Lowers or zeroes their rates in the unallocated model as
// the settings say. Throws unless a layer of the backbone fits.
Transfer transfer(const store::Weights& weights, const Kinship& kinship, store::Classifier& classifier,
                  const config::Options& options);

// The same for a run that goes on: `tensors` are its checkpoint's, and the classifier already notes the layers.
Transfer transfer_again(const nn::NamedTensors& tensors, store::Classifier& classifier, const config::Options& options);

// For the banner.
std::string describe_transfer(const store::TransferredLayers& layers, bool frozen);

}  // namespace flashcaps::train
