#include "report/comparison.h"

#include <fmt/ranges.h>

#include "base/errors.h"
#include "base/statistics.h"

namespace flashcaps::report {
namespace {

using config::Key;
using Repeats = std::vector<const Record*>;

constexpr const char* kFolds = "folds";

// What a run would share with a repeat, besides its model.
Json design_of(const Record& record, const config::Count& steps) {
  config::Keys keys = record.keys;
  std::erase_if(keys, [](Key key) {
    return config::option(key).is(config::kIncidental) || key == Key::fold || key == Key::model;
  });
  config::Options options = record.options;
  options.steps = steps;
  Json design = config::to_json(options, keys);
  if (options.fold) design[kFolds] = options.fold->count;
  return design;
}

Json design_of(const Repeats& runs) { return design_of(*runs.front(), runs.front()->options.steps); }

config::Text fold_of(const Record& record) {
  if (!record.options.fold) return std::nullopt;
  return config::option(Key::fold).get(record.options).get<std::string>();
}

bool repeats(const Record& run, const Repeats& others) {
  const Record& first = *others.front();
  const size_t epochs = run.column("step").size();
  // Folds differ in size by an image or a group, and so as many epochs differ in steps.
  const bool is_other_fold = fold_of(run) != fold_of(first) && epochs == first.column("step").size() && epochs > 1;
  return run.finished() && first.finished() && run.score.split == first.score.split &&
         run.options.model == first.options.model &&
         design_of(run, (is_other_fold ? first : run).options.steps) == design_of(others);
}

// Those of a design's settings to which another gives another value.
Json distinguishing(const Json& design, const std::vector<Json>& designs) {
  Json settings = Json::object();
  for (const auto& [name, value] : design.items()) {
    const auto differs = [&](const Json& other) {
      return other.contains(name) ? other[name] != value : name == kFolds;
    };
    if (!value.is_null() && std::ranges::any_of(designs, differs)) settings[name] = value;
  }
  return settings;
}

RunGroup describe(const Repeats& runs, const Json& settings, const std::string& metric) {
  const Record& first = *runs.front();
  RunGroup group{first.options.model, first.options.model, settings};
  for (const auto& [name, value] : settings.items())
    group.name += fmt::format(" {}={}", name, value.is_string() ? value.get<std::string>() : value.dump());
  if (!first.finished()) group.name += " (unfinished)";
  std::vector<double> values;
  for (const Record* run : runs) {
    const std::vector<double> seconds = run->column("seconds");
    if (const auto value = run->score[metric]) values.push_back(*value);
    group.runs.push_back({run->folder.string(), run->options.seed, fold_of(*run), run->steps_taken(),
                          seconds.empty() || std::isnan(seconds.back()) ? std::nullopt : std::optional(seconds.back()),
                          run->score["accuracy"], run->score[metric]});
  }
  if (!values.empty()) group.split = first.score.split;
  group.mean = mean_of(values);
  group.std = deviation_of(values);
  return group;
}

}  // namespace

std::vector<RunGroup> compare(const std::vector<Record>& records, const std::string& metric) {
  std::vector<Repeats> sets;
  for (const Record& record : records) {
    const auto set = std::ranges::find_if(sets, [&](const Repeats& others) { return repeats(record, others); });
    (set == sets.end() ? sets.emplace_back() : *set).push_back(&record);
  }
  std::vector<Json> designs(sets.size());
  std::ranges::transform(sets, designs.begin(), [](const Repeats& runs) { return design_of(runs); });
  std::vector<RunGroup> groups;
  groups.reserve(sets.size());
  for (size_t at = 0; at < sets.size(); ++at)
    groups.push_back(describe(sets[at], distinguishing(designs[at], designs), metric));
  return groups;
}

std::vector<GroupDifference> test_differences(const std::vector<Record>& records, const std::vector<RunGroup>& groups) {
  struct Scored {
    std::vector<tasks::Jackknife> runs;
    std::set<std::set<uint64_t>> images;
  };
  std::vector<Scored> all;
  for (const RunGroup& group : groups) {
    Scored& scored = all.emplace_back();
    for (const RunSummary& run : group.runs) {
      const Score& score = std::ranges::find(records, io::Path(run.run), &Record::folder)->score;
      if (!score.jackknife || !run.value) continue;
      scored.runs.push_back(*score.jackknife);
      scored.images.insert(score.units);
    }
  }
  std::vector<GroupDifference> differences;
  for (size_t first = 0; first < all.size(); ++first) {
    for (size_t second = first + 1; second < all.size(); ++second) {
      if (all[first].runs.empty() || all[second].runs.empty()) continue;
      if (all[first].images != all[second].images) {
        warn(fmt::format("groups {} and {} were scored on different images, so they have no paired test", first + 1,
                         second + 1));
        continue;
      }
      // Folds differ by their images, which the jackknife counts.
      differences.push_back({tasks::paired_difference(all[first].runs, all[second].runs, all[first].images.size() == 1),
                             first + 1, second + 1});
    }
  }
  return differences;
}

}  // namespace flashcaps::report
