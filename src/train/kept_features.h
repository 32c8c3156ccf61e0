#pragma once

#include "data/batches.h"
#include "store/classifier.h"

namespace flashcaps::train {

// A frozen backbone's features of a run's images, so that each step computes only the head.
class KeptFeatures {
 public:
  // In fp32. Stays empty, and says so, if they would take over half the memory.
  void compute(const store::Classifier& classifier, const std::vector<data::Subset>& subsets, at::Device device);

  bool empty() const { return by_image_.empty(); }
  // What Model::features would give for the batch, on its device.
  at::Tensor of(const data::Split& split, const data::Batch& batch) const;
  // That, for an evaluation; null while it is empty.
  std::function<at::Tensor(const data::Split&, const data::Batch&)> lookup() const {
    if (empty()) return nullptr;
    return std::bind_front(&KeptFeatures::of, this);
  }

 private:
  std::map<std::pair<const data::Split*, int64_t>, at::Tensor> by_image_;
};

}  // namespace flashcaps::train
