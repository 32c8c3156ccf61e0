#pragma once

#include <set>

#include "models/model.h"

namespace flashcaps::models {

// The keys of all these lists, each once and in the order of their declarations.
inline config::Keys joined(std::initializer_list<config::Keys> lists) {
  std::set<Key> all;
  for (const config::Keys& keys : lists) all.insert(keys.begin(), keys.end());
  return {all.begin(), all.end()};
}

// Our own: a small residual backbone, attention, and capsules.
Family deep_capsnet_family();
// One convolution, primary capsules, and a capsule for each class by dynamic routing.
Family capsnet_family();
// A deep backbone, attention, and capsules.
Family attention_capsnet_family();
// Matrix capsules, by variational or EM routing.
Family vb_capsnet_family();
Family em_capsnet_family();
// An autoencoder that also maximises mutual information, and so needs few labels or none.
Family infomax_capsnet_family();

// Networks without capsules: the one that pretrains attention-capsnet's backbone, and three controls.
Family extractor_family();
Family cnn_family();
Family resnet18_family();
Family inception_v3_family();

}  // namespace flashcaps::models
