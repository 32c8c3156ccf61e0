#pragma once

#include <ranges>
#include <span>

#include "data/image_cache.h"
#include "data/signals.h"
#include "data/targets/targets.h"

namespace flashcaps::data {

struct Sample {
  const StoredImage* image;
  // A position in Dataset::classes, or -1 if the data has none. Of several labels it is the rarest, by which splits
  // are stratified; an image without any has the position past the last.
  int32_t label;
  int32_t group = -1;  // A position in Dataset::groups, or -1.
  int32_t source = 0;
  int32_t index = 0;
  int32_t number = 0;  // Among all the samples of its data set.
  int32_t list = -1;   // A position in Split::lists, if it may have several labels; or in Split::targets.
  // Of its group's name or else its contents. It is the same for any model, and whatever other images the data has.
  uint64_t key = 0;

  const ImageFacts& facts() const { return image->facts; }
};

struct LabelLists {
  int64_t classes;
  std::vector<std::vector<int32_t>> all;
};

struct Split {
  io::Bytes file;  // What the samples point into.
  std::vector<Sample> samples;
  std::vector<io::Array> arrays;            // By source, for images that stay in theirs.
  std::shared_ptr<const LabelLists> lists;  // Null unless an image may have several labels.
  std::shared_ptr<const Targets> targets;   // Null if they are classes.

  // As positions in Dataset::classes, in order. The span may point into the sample.
  std::span<const int32_t> labels_of(const Sample& sample) const {
    return lists ? lists->all[sample.list] : std::span(&sample.label, sample.label < 0 ? 0 : 1);
  }

  int64_t size() const { return std::ssize(samples); }
  Picture picture(int64_t row) const;
};

struct Dataset {
  struct Unreadable {
    std::string name;
    std::string reason;
    Role role;
  };

  Reading reading;
  std::vector<std::string> classes;  // Each has an image.
  std::vector<std::string> groups;
  std::string groups_inferred_from;     // As the catalog's.
  std::map<std::string, Split> splits;  // Any of "train", "val" and "test"; never empty.
  std::vector<ImageSource> sources;
  std::vector<Unreadable> unreadable;
  std::string label_separator;                   // As the catalog's.
  std::optional<SignalFormat> signals;           // If its samples are windows of signals.
  mutable std::vector<int64_t> found_copy_sets;  // Empty until copy_sets() is called.

  bool has_several_labels() const { return !label_separator.empty(); }
  const Targets* targets() const { return splits.begin()->second.targets.get(); }
  // Empty if its targets are classes.
  std::string task_name() const { return targets() != nullptr ? targets()->settled.task : ""; }
  // With bars between several; empty for none.
  std::string label_text(const Sample& sample) const;

  // The split to train on: "train", or the only one.
  const Split* training_split() const;
  // A "val" or "test" split that stands beside others; null if there is none.
  const Split* own_split(const char* name) const;
  int64_t size() const;
  // Whether any was too large to keep, and so has the geometry that it was loaded with.
  bool has_fitted_images() const;
  // By the samples' numbers.
  std::vector<Identity> identities() const;
  // By the samples' numbers: the number of the first image that is a copy of it, or of one of its copies.
  const std::vector<int64_t>& copy_sets() const;
  // Takes the names and the order of a model's classes, if they are the same classes.
  void adopt_classes(const std::vector<std::string>& known);
  // A path within the data, or an array with an index.
  std::string name_of(const Sample& sample) const { return sources[sample.source].name(sample.index); }
  // Three images of different classes and splits, as far as there are such: "a/1.jpg is a, in train".
  std::vector<std::string> examples() const;
  // Those with images in two of the data's own splits.
  std::vector<std::string> straddling_groups() const;
};

// Some images of one split, which must outlive it.
struct Subset {
  const Split* split = nullptr;
  std::vector<int64_t> rows;

  int64_t size() const { return std::ssize(rows); }
  auto samples() const {
    return std::views::transform(rows, [this](int64_t row) -> const Sample& { return split->samples[row]; });
  }
  // Those whose Sample passes the test.
  Subset where(const std::function<bool(const Sample&)>& test) const;
  static Subset whole(const Split& split);
};

// The images that have each of the data's classes.
std::vector<int64_t> class_counts(const Dataset& dataset, const Subset& images);

int64_t size_of(const std::vector<Subset>& subsets);
// Of each of their images in turn.
std::vector<int32_t> groups_of(const std::vector<Subset>& subsets);

// What becomes of data whose labels cannot be read: kMayBeAbsent takes it only if it has none at all, and kOptional
// also, with a warning, if they are faulty.
enum class Labels : uint8_t { kRequired, kMayBeAbsent, kOptional };

struct LoadOptions {
  Geometry geometry;  // Images too large to keep their size are fitted to it.
  ReadOptions reading;
  bool strict = false;  // What would be a warning about the data is an error.
  Labels labels = Labels::kRequired;
};

// `data` is a path, whose layout is recognised, or a known name.
Dataset load_dataset(const std::string& data, const LoadOptions& options);

}  // namespace flashcaps::data
