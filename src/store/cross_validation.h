#pragma once

#include <unordered_map>

#include "data/dataset.h"
#include "io/safetensors.h"

namespace flashcaps::store {

// For training images, the logits of a head that was fitted without their fold. They stand in for validation images.
class CrossValidation {
 public:
  CrossValidation() = default;
  // folds [images], counted from 0; logits [images,classes]
  CrossValidation(const data::Subset& images, at::Tensor folds, at::Tensor logits);

  bool empty() const { return positions_.empty(); }
  int64_t fold_count() const { return empty() ? 0 : folds_.max().item<int64_t>() + 1; }
  // Only the very same pixels count.
  bool has(const data::Sample& sample) const { return positions_.contains(sample.facts().digest); }
  // Of images that it has.
  at::Tensor logits_of(const data::Split& split, std::span<const int64_t> rows) const {
    return logits_.index_select(0, positions_of(split, rows));
  }
  at::Tensor folds_of(const data::Split& split, std::span<const int64_t> rows) const {
    return folds_.index_select(0, positions_of(split, rows));
  }

  // Removes its tensors from a model file's.
  static CrossValidation take_from(io::TensorFile& file, int64_t classes);
  void add_to(io::TensorFile& file) const;

 private:
  void index();
  at::Tensor positions_of(const data::Split& split, std::span<const int64_t> rows) const;

  at::Tensor digests_, folds_, logits_;
  std::unordered_map<uint64_t, int64_t> positions_;
};

}  // namespace flashcaps::store
