#pragma once

#include "data/augment.h"
#include "data/batches.h"
#include "store/classifier.h"

namespace flashcaps::train {

// A frozen backbone's features of a run's images, so that each step computes only the head. They lie in a file of the
// cache, where later runs and other folds on the same data find them.
class KeptFeatures {
 public:
  struct Request {
    std::string data;  // Its name or path.
    data::Subset train, val, fold;
    int64_t views;  // Of each training image. All but the first are augmented.
    data::Augmentation augment;
    bool may_use_bf16;
  };

  void compute(const store::Classifier& classifier, const Request& request, at::Device device);

  bool empty() const { return offsets_.empty(); }
  // What Model::features would give for these rows, each in a view that `random` chooses or else in the first.
  at::Tensor of(const data::Split& split, std::span<const int64_t> rows, const Random* random = nullptr) const;
  // The same for one view; or only the local channels, in the type of the file.
  at::Tensor in_view(const data::Split& split, std::span<const int64_t> rows, int64_t view) const;
  at::Tensor local_of(const data::Split& split, std::span<const int64_t> rows, const Random& random) const;
  int64_t views() const { return views_; }
  // That, for an evaluation; null while it is empty. It gives nothing for images that are not kept.
  std::function<at::Tensor(const data::Split&, const data::Batch&)> lookup() const;

 private:
  void fill(const store::Classifier& classifier, const Request& request, const models::FeatureFunction& in_bf16,
            const io::Path& path);

  int64_t local_values() const { return models::MapShape{local_channels_, shape_.size}.count(); }
  // The first `values` of each record, on the device.
  at::Tensor gather(const data::Split& split, std::span<const int64_t> rows, int64_t values,
                    const std::function<int64_t(int64_t row)>& view_of) const;
  at::Tensor as_map(const at::Tensor& values) const;
  at::Tensor with_global_channels(const at::Tensor& stored) const;

  models::MapShape shape_{};
  int64_t local_channels_ = 0;
  // One image's record, in the type of the file: the local channels of each position, and then the global ones once.
  at::Tensor like_;
  at::Device device_ = at::kCPU;
  int64_t views_ = 1;
  io::Bytes file_;
  std::map<const data::Split*, std::vector<uint64_t>> offsets_;  // By row × views + view.
};

}  // namespace flashcaps::train
