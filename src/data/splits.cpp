#include "data/splits.h"

#include "base/random.h"

namespace flashcaps::data {
namespace {

// Images that go to one split together: a group, or an image without a group and its copies.
struct Unit {
  int32_t label;  // The rarest among them, which most needs to be spread.
  std::vector<int64_t> rows;

  double size() const { return static_cast<double>(rows.size()); }
};

// Class by class, and in random order within a class. So any even walk along them is stratified.
std::vector<Unit> ordered_units(const Subset& subset, int64_t seed) {
  const std::vector<Sample>& samples = subset.split->samples;
  std::map<int32_t, int64_t> counts;
  std::unordered_map<uint64_t, int64_t> copies;
  for (const int64_t row : subset.rows) {
    ++counts[samples[row].label];
    ++copies[samples[row].facts().digest];
  }
  // An image that makes up much of the data, as a blank one may, would upset the fractions if its copies kept together.
  const int64_t most_copies = std::max<int64_t>(2, subset.size() / 100);
  std::vector<Unit> units;
  std::unordered_map<uint64_t, size_t> by_key;
  for (const int64_t row : Random(seed)["divide"].shuffled(subset.rows)) {
    const Sample& sample = samples[row];
    const uint64_t key = sample.group >= 0 ? sample.group : sample.facts().digest;
    const bool joins = sample.group >= 0 || copies[key] <= most_copies;
    const size_t at = joins ? by_key.try_emplace(key, units.size()).first->second : units.size();
    if (at == units.size()) units.push_back({sample.label});
    if (counts[sample.label] < counts[units[at].label]) units[at].label = sample.label;
    units[at].rows.push_back(row);
  }
  std::ranges::stable_sort(units, {}, &Unit::label);
  return units;
}

// Moves the units for which taken(position) holds into `held_out`.
template <class Test>
void hold_out(std::vector<Unit>& units, Subset& held_out, Test taken) {
  std::vector<Unit> rest;
  for (size_t at = 0; at < units.size(); ++at) {
    if (taken(at)) {
      std::ranges::copy(units[at].rows, std::back_inserter(held_out.rows));
    } else {
      rest.push_back(std::move(units[at]));
    }
  }
  units = std::move(rest);
  std::ranges::sort(held_out.rows);
}

// Follows the running total, not each class's own share, so that the total is right with many small classes.
void hold_out_images(std::vector<Unit>& units, double wanted, Subset& held_out) {
  double total = 0;
  for (const Unit& unit : units) total += unit.size();
  double seen = 0;
  hold_out(units, held_out, [&](size_t at) {
    seen += units[at].size();
    const bool first_of_class = at == 0 || units[at - 1].label != units[at].label;
    return !first_of_class && static_cast<double>(held_out.size()) + units[at].size() / 2 <= wanted * seen / total;
  });
}

// Deals each unit to the fold that has the fewest images.
void hold_out_fold(std::vector<Unit>& units, const Fold& fold, Subset& held_out) {
  if (std::ssize(units) < fold.count)
    throw Error("{} folds need as many images or groups, and there are {}", fold.count, units.size());
  std::vector<double> sizes(fold.count);
  hold_out(units, held_out, [&](size_t at) {
    const auto smallest = std::ranges::min_element(sizes);
    *smallest += units[at].size();
    return smallest - sizes.begin() == fold.number - 1;
  });
}

}  // namespace

Subset sample(Subset subset, int64_t limit, int64_t seed) {
  if (limit == 0 || limit >= subset.size()) return subset;
  subset.rows = Random(seed)["limit"].shuffled(subset.rows);
  subset.rows.resize(limit);
  std::ranges::sort(subset.rows);
  return subset;
}

Division divide(const Split& split, const SplitRule& rule) {
  const Subset kept = sample(Subset::whole(split), rule.limit, rule.seed);
  const auto images = static_cast<double>(kept.size());
  std::vector<Unit> units = ordered_units(kept, rule.seed);
  Division division{{&split}, {&split}, {&split}};
  rule.fold ? hold_out_fold(units, *rule.fold, division.test)
            : hold_out_images(units, rule.test_fraction * images, division.test);
  hold_out_images(units, rule.val_fraction * images, division.val);
  hold_out(units, division.train, [](size_t /*at*/) { return true; });
  return division;
}

std::vector<Role> roles_in(const Split& split, const Division& division) {
  std::vector<Role> roles(split.size(), Role::kUnused);
  for (const auto& [role, subset] :
       {std::pair{Role::kTrain, &division.train}, {Role::kVal, &division.val}, {Role::kTest, &division.test}}) {
    if (subset->split != &split) continue;
    for (const int64_t row : subset->rows) roles[row] = role;
  }
  return roles;
}

}  // namespace flashcaps::data
