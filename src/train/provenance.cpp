#include "train/provenance.h"

namespace flashcaps::train {

using data::Role;

Provenance Provenance::of(const data::Split& split, const data::Division& division) {
  Provenance provenance{{}, data::roles_in(split, division)};
  for (const data::Sample& sample : split.samples) provenance.digests.push_back(sample.facts().digest);
  return provenance;
}

std::optional<data::Division> Provenance::find_in(const data::Split& split) const {
  // Identical images are paired off in their order, which a multimap keeps.
  std::multimap<uint64_t, Role> unmatched;
  for (size_t row = 0; row < digests.size(); ++row) unmatched.emplace(digests[row], roles[row]);
  data::Division division{{&split}, {&split}, {&split}};
  for (int64_t row = 0; row < split.size(); ++row) {
    const auto [match, end] = unmatched.equal_range(split.samples[row].facts().digest);
    if (match == end) continue;
    if (match->second != Role::kUnused) {
      (match->second == Role::kTrain ? division.train
       : match->second == Role::kVal ? division.val
                                     : division.test)
          .rows.push_back(row);
    }
    unmatched.erase(match);
  }
  return 2 * unmatched.size() < digests.size() ? std::optional(division) : std::nullopt;
}

int64_t Provenance::count_trained_on(const data::Subset& subset) const {
  std::vector<uint64_t> trained;
  for (size_t row = 0; row < digests.size(); ++row) {
    if (roles[row] == Role::kTrain) trained.push_back(digests[row]);
  }
  std::ranges::sort(trained);
  return std::ranges::count_if(subset.rows, [&](int64_t row) {
    return std::ranges::binary_search(trained, subset.split->samples[row].facts().digest);
  });
}

}  // namespace flashcaps::train
