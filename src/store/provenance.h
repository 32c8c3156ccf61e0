#pragma once

#include "data/splits.h"
#include "store/cross_validation.h"

namespace flashcaps::store {

// What a model makes of the images of a data set. The data set must outlive it.
struct Recognition {
  std::vector<data::PriorUse> prior_uses;  // By the samples' numbers.
  // The run's partition of the training split, without any images that are new. None unless most of the run's are
  // there.
  std::optional<data::Partition> partition;
  bool shares_images = false;

  data::PriorUse of(const data::Sample& sample) const { return prior_uses[sample.number]; }
  data::Subset unseen(const data::Subset& images) const;
};

// The images that a model and its ancestors have had, and what for. They are known by their looks, so it still
// recognises them after they are renamed, converted, shrunk or joined by others.
class Provenance {
 public:
  // Of a run with this partition, and with these prior uses by the samples' numbers. It takes over what `ancestors`
  // have had of other images.
  static Provenance of(const data::Dataset& dataset, const data::Partition& partition,
                       std::span<const data::PriorUse> prior_uses, const Provenance& ancestors);

  // Removes its tensors from a model file's.
  static Provenance take_from(io::TensorFile& file, int64_t classes);
  void add_to(io::TensorFile& file) const;

  // For a model whose threshold these images have chosen.
  void add_choosers(const data::Dataset& dataset, const data::Subset& images);
  // For a model that the user has trained further, perhaps on any of its images.
  void mark_all_as_maybe_learnt();

  // A new image counts as its copies in the data do, and as learnt or tested if one of its group was.
  Recognition recognise(const data::Dataset& dataset) const;

  // Exactly the run's partition of the training split; none if that split's images have changed.
  std::optional<data::Partition> stored_partition(const data::Split& split) const;
  // Of the data's own validation split, the images that the run validates on.
  data::Subset validation_images(const data::Split& split) const;

  // How many images it and its ancestors have learnt from.
  int64_t count_learnt() const { return std::ranges::count(prior_uses_, data::PriorUse::kLearnt); }
  // As much of an image as it would have recorded.
  data::Identity as_recorded(const data::Identity& image) const {
    return has_fingerprints() ? image : data::Identity{image.digest};
  }
  // Format 1 recorded only the training split, and only its digests.
  bool has_fingerprints() const { return std::ranges::any_of(images_, &data::Identity::name); }

  CrossValidation cross_validation;  // Of this model alone.

 private:
  // The run's training split in its order, then the data's other splits, then the images of its ancestors.
  std::vector<data::Identity> images_;
  std::vector<data::PriorUse> prior_uses_;
  std::vector<data::Role> roles_;  // Of the training split.
};

}  // namespace flashcaps::store
