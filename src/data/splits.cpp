#include "data/splits.h"

#include <set>

#include "base/random.h"

namespace flashcaps::data {
namespace {

// Images that go to one split together: a group, or an image without a group and its copies.
struct Unit {
  int32_t label;  // The rarest among them, which most needs to be spread.
  std::vector<int64_t> rows;
  Exposure exposure = Exposure::kNone;  // The greatest among them.
  std::set<int32_t> listed;             // All their labels, if an image may have several.

  double size() const { return static_cast<double>(rows.size()); }
};

// Class by class, and in random order within a class. So any even walk along them is stratified.
std::vector<Unit> ordered_units(const Subset& subset, int64_t seed, std::span<const int64_t> copy_sets,
                                std::span<const Exposure> exposures) {
  std::map<int32_t, int64_t> counts;
  for (const Sample& sample : subset.samples()) ++counts[sample.label];
  std::vector<Unit> units;
  std::unordered_map<int64_t, size_t> by_key;
  for (const int64_t row : Random(seed)["divide"].shuffled(subset.rows)) {
    const Sample& sample = subset.split->samples[row];
    const size_t at = by_key.try_emplace(unit_key(sample, copy_sets), units.size()).first->second;
    if (at == units.size()) units.push_back({sample.label});
    Unit& unit = units[at];
    if (counts[sample.label] < counts[unit.label]) unit.label = sample.label;
    unit.exposure = std::max(unit.exposure, exposures[sample.number]);
    if (subset.split->lists)
      std::ranges::copy(subset.split->labels_of(sample), std::inserter(unit.listed, unit.listed.end()));
    unit.rows.push_back(row);
  }
  std::ranges::stable_sort(units, {}, &Unit::label);
  return units;
}

// Whether each unit is held out.
using Choice = std::vector<bool>;

void hold_out(std::vector<Unit>& units, const Choice& chosen, Subset& held_out) {
  std::vector<Unit> rest;
  for (size_t at = 0; at < units.size(); ++at) {
    if (chosen[at]) {
      std::ranges::copy(units[at].rows, std::back_inserter(held_out.rows));
    } else {
      rest.push_back(std::move(units[at]));
    }
  }
  units = std::move(rest);
  std::ranges::sort(held_out.rows);
}

// Follows the running total, not each class's own share, so that the total is right with many small classes.
Choice choose_images(const std::vector<Unit>& units, double wanted) {
  double total = 0;
  for (const Unit& unit : units) total += unit.size();
  Choice chosen(units.size());
  double seen = 0;
  double taken = 0;
  for (size_t at = 0; at < units.size(); ++at) {
    seen += units[at].size();
    const bool first_of_class = at == 0 || units[at - 1].label != units[at].label;
    chosen[at] = !first_of_class && taken + units[at].size() / 2 <= wanted * seen / total;
    taken += chosen[at] ? units[at].size() : 0;
  }
  return chosen;
}

// Gives each class as many units as it has in `chosen`: those of the `best` exposure first, and none that was learnt.
Choice trade_for_unseen(const std::vector<Unit>& units, const Choice& chosen, Exposure best) {
  std::map<int32_t, int64_t> wanted;
  std::vector<std::tuple<bool, bool, size_t>> ranked;
  for (size_t at = 0; at < units.size(); ++at) {
    wanted[units[at].label] += chosen[at] ? 1 : 0;
    if (units[at].exposure != Exposure::kLearnt) ranked.emplace_back(units[at].exposure != best, !chosen[at], at);
  }
  std::ranges::sort(ranked);
  Choice traded(units.size());
  for (const auto& [is_worse, is_new, at] : ranked) traded[at] = wanted[units[at].label]-- > 0;
  return traded;
}

// An image's rarest label stratifies it, which can still leave another one all on one side. So each label gets a
// held-out unit, as long as `needed` of its units stay, and the held-out part at most doubles.
Choice spread_rare_labels(const std::vector<Unit>& units, Choice chosen, int64_t needed) {
  std::map<int32_t, int64_t> held, kept;
  for (size_t at = 0; at < units.size(); ++at) {
    for (const int32_t label : units[at].listed) ++(chosen[at] ? held : kept)[label];
  }
  int64_t room = std::ranges::count(chosen, true);
  const auto move = [&](size_t at, int64_t out) {
    chosen[at] = out > 0;
    room -= out;
    for (const int32_t label : units[at].listed)
      std::tie(held[label], kept[label]) = std::pair(held[label] + out, kept[label] - out);
  };
  for (size_t at = 0; at < units.size(); ++at) {
    if (chosen[at] && std::ranges::any_of(units[at].listed, [&](int32_t label) { return kept[label] < needed; }))
      move(at, -1);
  }
  for (size_t at = 0; at < units.size() && room > 0; ++at) {
    if (!chosen[at] && units[at].exposure != Exposure::kLearnt &&
        std::ranges::any_of(units[at].listed, [&](int32_t label) { return held[label] == 0; }) &&
        std::ranges::all_of(units[at].listed, [&](int32_t label) { return kept[label] > needed; })) {
      move(at, 1);
    }
  }
  return chosen;
}

// Deals each unit to the fold that has the fewest images. A trade would put an image in two folds.
Choice choose_fold(const std::vector<Unit>& units, const Fold& fold) {
  if (std::ssize(units) < fold.count)
    throw Error("{} folds need as many images or groups, and there are {}", fold.count, units.size());
  std::vector<double> sizes(fold.count);
  Choice chosen;
  for (const Unit& unit : units) {
    const auto smallest = std::ranges::min_element(sizes);
    *smallest += unit.size();
    chosen.push_back(smallest - sizes.begin() == fold.number - 1 && unit.exposure != Exposure::kLearnt);
  }
  return chosen;
}

}  // namespace

int64_t unit_key(const Sample& sample, std::span<const int64_t> copy_sets) {
  return sample.group >= 0 ? sample.group : -1 - copy_sets[sample.number];
}

Subset sample(Subset subset, int64_t limit, int64_t seed) {
  if (limit == 0 || limit >= subset.size()) return subset;
  subset.rows = Random(seed)["limit"].shuffled(subset.rows);
  subset.rows.resize(limit);
  std::ranges::sort(subset.rows);
  return subset;
}

Subset stratified_sample(Subset subset, int64_t limit, int64_t seed) {
  if (limit == 0 || limit >= subset.size()) return subset;
  std::map<int32_t, double> counts;
  for (const Sample& sample : subset.samples()) ++counts[sample.label];
  // Each image gets its place within its class, from 0 to 1, and the lowest places are kept.
  std::map<int32_t, double> taken;
  std::vector<std::pair<double, int64_t>> placed;
  for (const int64_t row : Random(seed)["limit"].shuffled(subset.rows)) {
    const int32_t label = subset.split->samples[row].label;
    const double before = taken[label]++;
    placed.emplace_back(before == 0 ? 0 : (before + 0.5) / counts[label], row);
  }
  std::ranges::stable_sort(placed, {}, [](const auto& image) { return image.first; });
  subset.rows.resize(limit);
  for (int64_t at = 0; at < limit; ++at) subset.rows[at] = placed[at].second;
  std::ranges::sort(subset.rows);
  return subset;
}

Division divide(const Subset& images, const SplitRule& rule, std::span<const int64_t> copy_sets,
                std::span<const Exposure> exposures) {
  std::vector<Unit> units = ordered_units(images, rule.seed, copy_sets, exposures);
  const auto choose = [&](double fraction, Exposure best, int64_t sides_left) {
    const Choice even = choose_images(units, fraction * static_cast<double>(images.size()));
    return spread_rare_labels(units, trade_for_unseen(units, even, best), sides_left);
  };
  Division division{{images.split}, {images.split}, {images.split}};
  hold_out(units,
           rule.fold ? choose_fold(units, *rule.fold)
                     : choose(rule.test_fraction, Exposure::kNone, rule.val_fraction > 0 ? 2 : 1),
           division.test);
  hold_out(units, choose(rule.val_fraction, Exposure::kChoseEpoch, 1), division.val);
  hold_out(units, Choice(units.size(), true), division.train);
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
