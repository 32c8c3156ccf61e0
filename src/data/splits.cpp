#include "data/splits.h"

#include <cmath>

#include "base/random.h"

namespace flashcaps::data {

Subset sample(Subset subset, int64_t limit, int64_t seed) {
  if (limit == 0 || limit >= subset.size()) return subset;
  subset.rows = Random(seed)["limit"].shuffled(subset.rows);
  subset.rows.resize(limit);
  std::ranges::sort(subset.rows);
  return subset;
}

Division divide(const Split& split, const SplitRule& rule) {
  std::map<int64_t, std::vector<int64_t>> rows_by_class;
  for (const int64_t row :
       Random(rule.seed)["divide"].shuffled(sample(Subset::whole(split), rule.limit, rule.seed).rows)) {
    rows_by_class[split.labels[row]].push_back(row);
  }
  Division division{{&split}, {&split}, {&split}};
  double seen = 0;
  for (auto& [label, rows] : rows_by_class) {
    // Rounding the running total, not each class's share, keeps the totals right with many small classes.
    const double before = std::exchange(seen, seen + static_cast<double>(rows.size()));
    for (const auto& [fraction, held_out] :
         {std::pair{rule.test_fraction, &division.test}, {rule.val_fraction, &division.val}}) {
      for (auto due = std::llround(fraction * seen) - std::llround(fraction * before); due > 0 && rows.size() > 1;
           --due) {
        held_out->rows.push_back(rows.back());
        rows.pop_back();
      }
    }
    division.train.rows.insert(division.train.rows.end(), rows.begin(), rows.end());
  }
  for (Subset* subset : {&division.train, &division.val, &division.test}) std::ranges::sort(subset->rows);
  return division;
}

}  // namespace flashcaps::data
