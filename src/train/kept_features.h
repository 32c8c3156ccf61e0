#pragma once

#include "data/augment.h"
#include "store/feature_cache.h"

namespace flashcaps::train {

// A frozen backbone's features of a run's images, so that each step computes only the head.
class KeptFeatures {
 public:
  struct Request {
    data::Subset train, val, fold;
    int64_t views;  // Of each training image. All but the first are augmented.
    data::Augmentation augment;
    bool may_use_bf16;
  };

  void compute(const store::Classifier& classifier, const Request& request, at::Device device);

  bool empty() const { return keys_.empty(); }
  // What Model::features would give for these rows, each in a view that `random` chooses or else in the first.
  at::Tensor of(const data::Split& split, std::span<const int64_t> rows, const Random* random = nullptr) const;
  // The same for one view; or only the local channels, in the type of the file.
  at::Tensor in_view(const data::Split& split, std::span<const int64_t> rows, int64_t view) const;
  at::Tensor local_of(const data::Split& split, std::span<const int64_t> rows, const Random& random) const;
  int64_t views() const { return views_; }
  // That, for an evaluation; null while it is empty. It gives nothing for images that are not kept.
  std::function<at::Tensor(const data::Split&, const data::Batch&)> lookup() const;

 private:
  void fill(const store::Classifier& classifier, const Request& request, const models::FeatureFunction& in_bf16);
  // -> packed features [rows,values], on the device
  at::Tensor gather(const data::Split& split, std::span<const int64_t> rows,
                    const std::function<int64_t(int64_t row)>& view_of) const;

  std::optional<store::FeatureCache> cache_;
  at::Device device_ = at::kCPU;
  int64_t views_ = 1;
  std::map<const data::Split*, std::vector<uint64_t>> keys_;  // By row × views + view; 0 if it is not kept.
  std::unordered_map<uint64_t, at::Tensor> in_memory_;        // As many as fit in a fixed room.
};

}  // namespace flashcaps::train
