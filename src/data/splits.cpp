#include "data/splits.h"

#include <set>

#include "base/random.h"

namespace flashcaps::data {
namespace {

// Images that go to one split together: a group, or an image without a group and its copies.
struct Unit {
  int32_t label;  // The rarest among them, which most needs to be spread.
  uint64_t key;   // The least among them.
  std::vector<int64_t> rows;
  PriorUse prior_use = PriorUse::kNone;  // The greatest among them.
  std::set<int32_t> listed;              // All their labels, if an image may have several.
  double place = 0;                      // Within its class, from 0 to 1.
  bool is_last_of_class = false;

  double size() const { return static_cast<double>(rows.size()); }
};

std::vector<Unit> units_of(const Subset& subset, std::span<const int64_t> copy_sets,
                           std::span<const PriorUse> prior_uses) {
  std::map<int32_t, int64_t> counts;
  for (const Sample& sample : subset.samples()) ++counts[sample.label];
  std::vector<Unit> units;
  std::unordered_map<int64_t, size_t> by_key;
  for (const int64_t row : subset.rows) {
    const Sample& sample = subset.split->samples[row];
    const size_t at = by_key.try_emplace(unit_key(sample, copy_sets), units.size()).first->second;
    if (at == units.size()) units.push_back({sample.label, sample.key});
    Unit& unit = units[at];
    if (std::pair(counts[sample.label], sample.label) < std::pair(counts[unit.label], unit.label))
      unit.label = sample.label;
    unit.key = std::min(unit.key, sample.key);
    unit.prior_use = std::max(unit.prior_use, prior_uses[sample.number]);
    if (subset.split->lists)
      std::ranges::copy(subset.split->labels_of(sample), std::inserter(unit.listed, unit.listed.end()));
    unit.rows.push_back(row);
  }
  return units;
}

// Ranks each class's units by a draw from their keys, and interleaves the classes. So any stretch of them is
// stratified.
void interleave_classes(std::vector<Unit>& units, const Random& random) {
  const auto draw = [&](const Unit& unit) { return random[static_cast<int64_t>(unit.key)].bits(); };
  std::ranges::stable_sort(units, {}, draw);
  std::map<int32_t, double> totals, before;
  for (const Unit& unit : units) totals[unit.label] += unit.size();
  for (Unit& unit : units) {
    unit.place = (before[unit.label] + unit.size() / 2) / totals[unit.label];
    unit.is_last_of_class = (before[unit.label] += unit.size()) == totals[unit.label];
  }
  std::ranges::stable_sort(units, {}, &Unit::place);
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

// The first units, up to about `wanted` images. Each class keeps one.
Choice choose_images(const std::vector<Unit>& units, double wanted) {
  Choice chosen;
  for (const Unit& unit : units) {
    chosen.push_back(!unit.is_last_of_class && unit.size() / 2 <= wanted);
    wanted -= chosen.back() ? unit.size() : 0;
  }
  return chosen;
}

// Gives each class as many units as it has in `chosen`: first those that the first weights had for the same purpose,
// which is `best`, then new ones, and none that they have learnt from.
Choice trade_for_unseen(const std::vector<Unit>& units, const Choice& chosen, PriorUse best) {
  std::map<int32_t, int64_t> wanted;
  std::vector<std::tuple<bool, bool, bool, size_t>> ranked;
  for (size_t at = 0; at < units.size(); ++at) {
    const PriorUse prior_use = units[at].prior_use;
    wanted[units[at].label] += chosen[at] ? 1 : 0;
    if (can_be_held_out(prior_use))
      ranked.emplace_back(prior_use != best, prior_use != PriorUse::kNone, !chosen[at], at);
  }
  std::ranges::sort(ranked);
  Choice traded(units.size());
  for (const auto& [is_worse, is_used, is_unchosen, at] : ranked) traded[at] = wanted[units[at].label]-- > 0;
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
    if (!chosen[at] && can_be_held_out(units[at].prior_use) &&
        std::ranges::any_of(units[at].listed, [&](int32_t label) { return held[label] == 0; }) &&
        std::ranges::all_of(units[at].listed, [&](int32_t label) { return kept[label] > needed; })) {
      move(at, 1);
    }
  }
  return chosen;
}

// Cuts the units that have no fold yet into stretches of about equal size, one for each fold that has no unit.
std::vector<int64_t> fill_folds(const std::vector<Unit>& units, std::vector<int64_t> folds, int64_t count) {
  std::vector<size_t> open_units;
  double images = 0;
  for (size_t at = 0; at < units.size(); ++at) {
    if (folds[at] != 0) continue;
    open_units.push_back(at);
    images += units[at].size();
  }
  const std::set<int64_t> filled(folds.begin(), folds.end());
  int64_t open_folds = count - std::ssize(filled) + (filled.contains(0) ? 1 : 0);
  auto next = open_units.begin();
  for (int64_t fold = 1; fold <= count; ++fold) {
    if (filled.contains(fold)) continue;
    const double wanted = images / static_cast<double>(open_folds--);
    double taken = 0;
    while (open_units.end() - next > open_folds && (taken == 0 || taken + units[*next].size() / 2 <= wanted)) {
      taken += units[*next].size();
      folds[*next++] = fold;
    }
    images -= taken;
  }
  return folds;
}

// A trade for unseen units would put an image in two folds.
Choice choose_fold(const std::vector<Unit>& units, const Fold& fold, std::span<const int64_t> started_folds) {
  if (std::ssize(units) < fold.count)
    throw Error("{} folds need as many images or groups, and there are {}", fold.count, units.size());
  std::vector<int64_t> folds = fill_folds(units, std::vector<int64_t>(units.size()), fold.count);
  std::vector<int64_t> started(units.size());
  bool agree = true;
  for (size_t at = 0; at < units.size() && !started_folds.empty(); ++at) {
    for (const int64_t row : units[at].rows) started[at] = std::max(started[at], started_folds[row]);
    agree &= started[at] == 0 || started[at] == folds[at];
  }
  // The folds that have started were dealt in another way, so the others share what those have left.
  if (!agree) folds = fill_folds(units, started, fold.count);
  Choice chosen;
  for (size_t at = 0; at < units.size(); ++at)
    chosen.push_back(folds[at] == fold.number && can_be_held_out(units[at].prior_use));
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

Partition divide(const Subset& images, const SplitRule& rule, std::span<const int64_t> copy_sets,
                 std::span<const PriorUse> prior_uses) {
  std::vector<Unit> units = units_of(images, copy_sets, prior_uses);
  const auto choose = [&](double fraction, PriorUse best, int64_t sides_left) {
    const Choice even = choose_images(units, fraction * static_cast<double>(images.size()));
    return spread_rare_labels(units, trade_for_unseen(units, even, best), sides_left);
  };
  Partition partition{{images.split}, {images.split}, {images.split}};
  interleave_classes(units, Random(rule.seed)[rule.fold ? "fold" : "test"]);
  hold_out(units,
           rule.fold ? choose_fold(units, *rule.fold, rule.started_folds)
                     : choose(rule.test_fraction, PriorUse::kTested, rule.val_fraction > 0 ? 2 : 1),
           partition.test);
  interleave_classes(units, Random(rule.seed)["val"]);
  hold_out(units, choose(rule.val_fraction, PriorUse::kChose, 1), partition.val);
  hold_out(units, Choice(units.size(), true), partition.train);
  return partition;
}

std::vector<Role> roles_in(const Split& split, const Partition& partition) {
  std::vector<Role> roles(split.size(), Role::kUnused);
  for (const auto& [role, subset] :
       {std::pair{Role::kTrain, &partition.train}, {Role::kVal, &partition.val}, {Role::kTest, &partition.test}}) {
    if (subset->split != &split) continue;
    for (const int64_t row : subset->rows) roles[row] = role;
  }
  return roles;
}

}  // namespace flashcaps::data
