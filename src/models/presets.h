#pragma once

#include "config/resolve.h"
#include "models/heads/head.h"

namespace flashcaps::models {

// What `--model` names: which options of a network the user may set, and their defaults.
struct Preset : config::ModelSchema {
  std::string size_settings;  // Those that shrink it, for the message when it does not fit.
  // By the option `head`, in place of the table's. A preset without that option has "capsules".
  std::map<std::string, HeadMaker*> own_heads;
  BackboneMaker* backbone = make_backbone;
  bool learns_without_labels = false;
  // Shrinks the batches to one size, for a network that a last batch of two or three images would throw off.
  bool evens_batches = false;

  // Throws for a name that no head has.
  HeadMaker* head_named(const std::string& head) const;
};

const std::vector<config::ModelSchema>& schemas();
const Preset& preset_named(std::string_view name);

}  // namespace flashcaps::models
