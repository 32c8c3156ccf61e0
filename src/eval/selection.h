// Which images of a data set a command takes. Every score that flashcaps gives is of a selection from here.
#pragma once

#include "eval/scores.h"
#include "store/provenance.h"

namespace flashcaps::eval {

struct Selection : Caveats {
  std::vector<data::Subset> subsets;
  data::Subset training;  // What the split "train" would give; empty if there is none.
  int64_t learnt = 0;     // Among these, since the split asked for them.

  int64_t size() const { return data::size_of(subsets); }
};

// A split is "all", one of the data's own, or one that the model's run made. A `limit` above zero takes a seeded,
// stratified sample. The data set must outlive it.
class Selector {
 public:
  Selector(const data::Dataset& dataset, const store::Provenance& provenance);

  bool is_the_runs_data() const { return recognition_.partition.has_value(); }
  bool has(const std::string& split) const { return splits_.contains(split); }
  // Whether the split is there, with an image that the model has not learnt from.
  bool can_score(const std::string& split) const;
  // Its images as they are.
  Selection take(const std::string& split, int64_t limit) const;
  // By default the test or held-out images. Those that the model has learnt from are left out, unless "train" or "all"
  // is asked for. Throws if none is left.
  Selection to_score(const std::optional<std::string>& split, int64_t limit) const;

  // The validation images that may choose a threshold: none that the model has learnt from, or is tested on.
  Selection to_choose_by() const;

 private:
  std::vector<data::Subset> subsets_of(const std::string& split) const;
  bool is_cross_validated(const std::string& split) const { return split == "val" && folds_ > 0; }
  Selection finish(Selection selection, int64_t limit) const;
  void warn_of_shared_groups(const Selection& selection) const;

  const data::Dataset& dataset_;
  store::Recognition recognition_;
  std::map<std::string, data::Subset> splits_;
  int64_t folds_ = 0;  // Of the cross-validation that stands in for "val", if one does.
};

// Each class of the data as one of a model's `classes`, by name. Only those that occur in `subsets` need to be known.
std::vector<int64_t> match_classes(const data::Dataset& dataset, const std::vector<data::Subset>& subsets,
                                   const std::vector<std::string>& classes);

}  // namespace flashcaps::eval
