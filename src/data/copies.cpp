#include "data/copies.h"

#include <unordered_set>

#include "data/tone.h"
#include "ops/support.h"

namespace flashcaps::data {
namespace {

using Neighbors = LookAlikes::Neighbors;

// Distances are those of LookAlikes. benchmarks/recognition.py measures what these limits find.
constexpr float kMostDistance = 0.07F;
constexpr float kMostDistanceOfNamesake = 0.5F;
constexpr float kSearchRadius = 0.7F;
constexpr float kMostShareOfCrowd = 0.3F;
constexpr float kMostShareOfRunnerUp = 0.5F;
constexpr int64_t kLeastNamesakes = 10;

// One of each digest, of those that have a fingerprint.
std::vector<const Identity*> distinct(std::span<const Identity> images) {
  std::vector<const Identity*> kept;
  std::unordered_set<uint64_t> digests;
  for (const Identity& image : images) {
    if (image.name != 0 && digests.insert(image.digest).second) kept.push_back(&image);
  }
  return kept;
}

// Images are known by their positions among the known ones.
struct Verdict {
  std::vector<int64_t> copies;
  std::optional<int64_t> namesake;  // A look-alike of the same name.
  bool namesake_is_nearest = false;
  float crowd = 0;                         // Its distance.
  std::vector<int64_t> may_be_brightened;  // Only their pixels can tell.
  bool may_be_among_savings = false;       // Its crowd may be more savings of the same picture.
};

// Brightening burns out the highlights, which changes the look, though by less than it changes the mean.
bool could_be_brightened(const Identity& one, const Identity& other, float distance) {
  constexpr float kLeastBrightening = 0.2F;
  constexpr float kMostShareOfBrightening = 0.6F;
  const float brightening = std::abs(one.fingerprint[0] - other.fingerprint[0]) /
                            std::max(contrast_of(one.fingerprint), contrast_of(other.fingerprint));
  return brightening > kLeastBrightening && distance < kMostShareOfBrightening * brightening;
}

Verdict judge(const Identity& query, const std::vector<const Identity*>& known, const LookAlikes& index, float radius) {
  constexpr float kShareOfCrowdWorthALook = 0.4F;
  constexpr float kMostShareOfCrowdIfBrightened = 0.85F;
  Neighbors near = index.nearest(query, radius, kCrowd + 1);
  std::erase_if(near, [&](const auto& other) { return known[other.position]->digest == query.digest; });
  const auto distance_of = [&](size_t rank) { return rank < near.size() ? near[rank].distance : radius; };
  const float crowd = distance_of(kCrowd - 1);
  Verdict verdict{.crowd = crowd,
                  .may_be_among_savings = distance_of(0) < kMostDistance && kMostShareOfCrowd * crowd < kMostDistance};
  for (size_t rank = 0; rank < near.size(); ++rank) {
    const auto [distance, position] = near[rank];
    if (!verdict.namesake && known[position]->name == query.name && distance < kMostDistanceOfNamesake) {
      verdict.namesake = position;
      verdict.namesake_is_nearest = rank == 0;
    }
    const bool looks_so = distance < std::min(kMostDistance, kMostShareOfCrowd * crowd);
    const bool is_named_so = rank == 0 && verdict.namesake && distance_of(1) < kMostDistanceOfNamesake &&
                             distance < kMostShareOfRunnerUp * distance_of(1);
    if (looks_so || is_named_so) {
      verdict.copies.push_back(position);
    } else if (distance < kShareOfCrowdWorthALook * crowd ||
               ((near.size() < kCrowd || distance < kMostShareOfCrowdIfBrightened * crowd) &&
                could_be_brightened(query, *known[position], distance))) {
      verdict.may_be_brightened.push_back(position);
    }
  }
  return verdict;
}

// Of each query, among the known images that have other pixels.
std::vector<Verdict> judge_all(const std::vector<const Identity*>& queries, const std::vector<const Identity*>& known,
                               const LookAlikes& index, float radius) {
  std::vector<Verdict> verdicts(queries.size());
  ops::parallel_for(std::ssize(queries), [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) verdicts[at] = judge(*queries[at], known, index, radius);
  });

  // Names such as "17" also meet by chance. If most namesakes are each other's nearest, they are no chance: the whole
  // set was converted, and then a likeness of any degree will do.
  std::unordered_set<uint32_t> names;
  for (const Identity* image : known) names.insert(image->name);
  const int64_t named =
      std::ranges::count_if(queries, [&](const Identity* query) { return names.contains(query->name); });
  const int64_t confirmed = std::ranges::count(verdicts, true, &Verdict::namesake_is_nearest);
  if (confirmed < kLeastNamesakes || 2 * confirmed <= named) return verdicts;
  for (Verdict& verdict : verdicts) {
    if (verdict.namesake && verdict.copies.empty()) verdict.copies.push_back(*verdict.namesake);
  }
  return verdicts;
}

// The images of one data set, each of them joined to its copies.
class CopySets {
 public:
  explicit CopySets(const Dataset& dataset)
      : identities_(dataset.identities()),
        images_(distinct(identities_)),
        index_(images_, Likeness::kAltered),
        places_(identities_.size()),
        parents_(identities_.size()),
        is_searched_(images_.size()) {
    for (const auto& [name, split] : dataset.splits) {
      for (int64_t row = 0; row < split.size(); ++row) places_[split.samples[row].number] = {&split, row};
    }
    std::unordered_map<uint64_t, int64_t> firsts;
    for (size_t at = 0; at < parents_.size(); ++at)
      parents_[at] = firsts.try_emplace(identities_[at].digest, at).first->second;
    for (int64_t image = 0; image < std::ssize(images_); ++image) ++class_sizes_[label_of(image)];
  }

  std::vector<int64_t> find() && {
    std::vector<Verdict> verdicts = judge_all(images_, images_, index_, kSearchRadius);
    ops::parallel_for(std::ssize(images_), [&](int64_t begin, int64_t end) {
      for (int64_t image = begin; image < end; ++image) add_brightened_copies(image, verdicts[image]);
    });
    for (int64_t image = 0; image < std::ssize(images_); ++image) {
      for (const int64_t copy : verdicts[image].copies) join(image, copy);
      if (!verdicts[image].may_be_among_savings || is_searched_[image]) continue;
      for (const int64_t saving : savings_of(image)) join(image, saving);
    }
    for (int64_t& parent : parents_) parent = parents_[parent];
    return std::move(parents_);
  }

 private:
  // Below, an image is known by its position in `images_`.
  int64_t number_of(int64_t image) const { return images_[image] - identities_.data(); }
  int32_t label_of(int64_t image) const {
    const auto [split, row] = places_[number_of(image)];
    return split->samples[row].label;
  }
  Picture picture_of(int64_t image) const {
    const auto [split, row] = places_[number_of(image)];
    return split->picture(row);
  }

  void join(int64_t one, int64_t other) {
    const auto root_of = [&](int64_t at) {
      while (parents_[at] != at) at = parents_[at] = parents_[parents_[at]];
      return at;
    };
    const auto [first, second] = std::minmax({root_of(number_of(one)), root_of(number_of(other))});
    parents_[second] = first;
  }

  // A dark and a light shirt of one cut nearly differ only in tone too, so the limit falls where the crowd is near.
  void add_brightened_copies(int64_t image, Verdict& verdict) const {
    constexpr double kMostUnexplained = 0.06;
    constexpr double kMostShareOfCrowdsVariance = 0.2;
    const double most = std::min(kMostUnexplained, kMostShareOfCrowdsVariance * verdict.crowd * verdict.crowd);
    for (const int64_t other : verdict.may_be_brightened) {
      if (unexplained_by_tone(picture_of(image), picture_of(other)) < most) verdict.copies.push_back(other);
    }
  }

  // Many savings of one picture are their own crowd, so the crowd that counts starts after them. Look-alikes can be as
  // near, but they have other labels, or make up their class, or differ in their details.
  std::vector<int64_t> savings_of(int64_t image) {
    constexpr double kMostUnexplained = 0.02;
    constexpr double kMostShareOfClass = 0.75;
    constexpr double kLeastShareOfOneLabel = 0.9;
    Neighbors near;
    size_t close = 0;
    for (size_t count = 8 * kCrowd; close + kCrowd > near.size(); count *= 4) {
      near = index_.nearest(*images_[image], kMostDistance / kMostShareOfCrowd, count);
      close = std::ranges::count_if(near, [](const auto& other) { return other.distance < kMostDistance; });
      if (near.size() < count) break;
    }
    for (const auto& other : std::span(near).first(close)) is_searched_[other.position] = true;
    while (close > 0 && close + kCrowd <= near.size() &&
           near[close - 1].distance >= kMostShareOfCrowd * near[close + kCrowd - 1].distance)
      --close;

    std::vector<int64_t> savings;
    for (const auto& other : std::span(near).first(close)) savings.push_back(other.position);
    const auto of_its_class = static_cast<double>(
        std::ranges::count(savings, label_of(image), [&](int64_t saving) { return label_of(saving); }));
    const bool are_savings = close > 1 && of_its_class >= kLeastShareOfOneLabel * static_cast<double>(close) &&
                             of_its_class <= kMostShareOfClass * class_sizes_[label_of(image)] &&
                             unexplained_by_tone(picture_of(image), picture_of(savings[close / 2])) < kMostUnexplained;
    return are_savings ? savings : std::vector<int64_t>();
  }

  std::vector<Identity> identities_;  // By the samples' numbers, as are `places_` and `parents_`.
  std::vector<const Identity*> images_;
  LookAlikes index_;
  std::vector<std::pair<const Split*, int64_t>> places_;  // With the row.
  std::vector<int64_t> parents_;  // A forest in which each points to an earlier one of its set, or to itself.
  std::vector<bool> is_searched_;
  std::map<int32_t, double> class_sizes_;
};

}  // namespace

std::vector<std::vector<uint64_t>> find_copies(std::span<const Identity> queries, std::span<const Identity> known,
                                               Likeness likeness) {
  std::unordered_set<uint64_t> digests;
  for (const Identity& image : known) digests.insert(image.digest);
  std::vector<std::vector<uint64_t>> found(queries.size());
  std::vector<const Identity*> open;
  for (size_t at = 0; at < queries.size(); ++at) {
    if (digests.contains(queries[at].digest)) {
      found[at] = {queries[at].digest};
    } else {
      open.push_back(&queries[at]);
    }
  }
  if (open.empty()) return found;
  const std::vector<const Identity*> candidates = distinct(known);
  const auto verdicts = judge_all(open, candidates, LookAlikes(candidates, likeness), kMostDistanceOfNamesake);
  for (size_t at = 0; at < open.size(); ++at) {
    for (const int64_t position : verdicts[at].copies)
      found[open[at] - queries.data()].push_back(candidates[position]->digest);
  }
  return found;
}

std::vector<int64_t> find_copy_sets(const Dataset& dataset) { return CopySets(dataset).find(); }

}  // namespace flashcaps::data
