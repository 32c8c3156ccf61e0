#include "data/copies.h"

#include <numeric>
#include <unordered_set>

#include "data/fingerprint_tree.h"
#include "ops/support.h"

namespace flashcaps::data {
namespace {

using Neighbors = std::vector<FingerprintTree::Neighbor>;

// Distances count in units of the query's contrast. benchmarks/recognition.py measures what these limits find.
constexpr float kMostDistance = 0.07F;
constexpr float kMostDistanceOfNamesake = 0.5F;
// Handwritten ones, or parts on an assembly line, all look alike. So a copy must also be much nearer than the crowd,
// which starts at this neighbour.
constexpr size_t kCrowd = 8;
constexpr float kMostShareOfCrowd = 0.3F;
constexpr float kMostShareOfRunnerUp = 0.5F;
constexpr int64_t kLeastNamesakes = 10;

float contrast_of(const FingerprintTree::Point& point) {
  return std::sqrt(std::inner_product(point.begin() + 1, point.end(), point.begin() + 1, 0.F));
}

// One of each digest, of those that have a fingerprint.
std::vector<const Identity*> distinct(std::span<const Identity> images) {
  std::vector<const Identity*> kept;
  std::unordered_set<uint64_t> digests;
  for (const Identity& image : images) {
    if (image.name != 0 && digests.insert(image.digest).second) kept.push_back(&image);
  }
  return kept;
}

struct Verdict {
  std::vector<int64_t> copies;      // Positions among the known images.
  std::optional<int64_t> namesake;  // A look-alike of the same name.
  bool namesake_is_nearest = false;
};

Verdict judge(const Identity& query, const std::vector<const Identity*>& known, const FingerprintTree& tree) {
  const FingerprintTree::Point point = FingerprintTree::point_of(query.fingerprint);
  const float contrast = contrast_of(point);
  const float radius = kMostDistanceOfNamesake * contrast;
  Neighbors near = tree.nearest(point, radius, kCrowd + 1);
  std::erase_if(near, [&](const auto& other) { return known[other.position]->digest == query.digest; });
  const auto distance_of = [&](size_t rank) { return rank < near.size() ? near[rank].distance : radius; };
  Verdict verdict;
  for (size_t rank = 0; rank < near.size(); ++rank) {
    const auto [distance, position] = near[rank];
    if (!verdict.namesake && known[position]->name == query.name && distance < radius) {
      verdict.namesake = position;
      verdict.namesake_is_nearest = rank == 0;
    }
    const bool looks_so = distance < std::min(kMostDistance * contrast, kMostShareOfCrowd * distance_of(kCrowd - 1));
    const bool is_named_so =
        rank == 0 && verdict.namesake && near.size() > 1 && distance < kMostShareOfRunnerUp * distance_of(1);
    if (looks_so || is_named_so) verdict.copies.push_back(position);
  }
  return verdict;
}

// For each query, the positions of the known images that are copies of it with other pixels.
std::vector<std::vector<int64_t>> near_copies(const std::vector<const Identity*>& queries,
                                              const std::vector<const Identity*>& known) {
  if (queries.empty()) return {};
  std::vector<FingerprintTree::Point> points;
  std::unordered_set<uint32_t> names;
  for (const Identity* image : known) {
    points.push_back(FingerprintTree::point_of(image->fingerprint));
    names.insert(image->name);
  }
  const FingerprintTree tree(points);
  std::vector<Verdict> verdicts(queries.size());
  ops::parallel_for(std::ssize(queries), [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) verdicts[at] = judge(*queries[at], known, tree);
  });
  // Names such as "17" also meet by chance. If most namesakes are each other's nearest, they are no chance: the whole
  // set was converted, and then a likeness of any degree will do.
  const int64_t named =
      std::ranges::count_if(queries, [&](const Identity* query) { return names.contains(query->name); });
  const int64_t confirmed = std::ranges::count(verdicts, true, &Verdict::namesake_is_nearest);
  const bool was_converted = confirmed >= kLeastNamesakes && 2 * confirmed > named;
  std::vector<std::vector<int64_t>> copies;
  for (Verdict& verdict : verdicts) {
    if (was_converted && verdict.namesake && verdict.copies.empty()) verdict.copies.push_back(*verdict.namesake);
    copies.push_back(std::move(verdict.copies));
  }
  return copies;
}

}  // namespace

std::vector<std::vector<uint64_t>> find_copies(std::span<const Identity> queries, std::span<const Identity> known) {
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
  const std::vector<const Identity*> candidates = distinct(known);
  const auto near = near_copies(open, candidates);
  for (size_t at = 0; at < near.size(); ++at) {
    for (const int64_t position : near[at]) found[open[at] - queries.data()].push_back(candidates[position]->digest);
  }
  return found;
}

std::vector<int64_t> copy_sets(std::span<const Identity> images) {
  // A forest in which each image points to an earlier one of its set, or to itself.
  std::vector<int64_t> parents(images.size());
  std::unordered_map<uint64_t, int64_t> firsts;
  for (size_t at = 0; at < images.size(); ++at) parents[at] = firsts.try_emplace(images[at].digest, at).first->second;
  const auto root_of = [&](const Identity* image) {
    int64_t at = image - images.data();
    while (parents[at] != at) at = parents[at] = parents[parents[at]];
    return at;
  };
  const std::vector<const Identity*> different = distinct(images);
  const auto near = near_copies(different, different);
  for (size_t at = 0; at < near.size(); ++at) {
    for (const int64_t other : near[at]) {
      const auto [first, second] = std::minmax({root_of(different[at]), root_of(different[other])});
      parents[second] = first;
    }
  }
  for (int64_t& parent : parents) parent = parents[parent];
  return parents;
}

}  // namespace flashcaps::data
