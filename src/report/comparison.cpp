#include "report/comparison.h"

#include <fmt/ranges.h>

#include "base/statistics.h"
#include "train/config.h"

namespace flashcaps::report {
namespace {

Json setting_of(const Json& settings, const std::string& name) { return settings.value(name, Json()); }

// What a run would share with a repeat. Keys that are newer than the run take their presets.
Json design_of(const Record& record) {
  Json design = train::presets_of(record.config["model"]);
  design.update(record.config);
  for (const char* incidental :
       {"seed", "split_seed", "device", "threads", "published", "published_pairs", "short_run"})
    design.erase(incidental);
  if (const Json fold = std::exchange(design["fold"], nullptr); fold.is_string())
    design["folds"] = parse_fold(fold).count;
  return design;
}

struct Group {
  Json design;
  std::vector<const Record*> runs;

  bool takes(const Record& run) const {
    const Record& first = *runs.front();
    Json other = design_of(run);
    // Folds differ in size by an image or a group, and so as many epochs differ in steps.
    if (setting_of(run.config, "fold") != setting_of(first.config, "fold") &&
        run.column("step").size() == first.column("step").size() && run.column("step").size() > 1) {
      other["steps"] = design["steps"];
    }
    return run.finished() && first.finished() && run.score.split == first.score.split &&
           nlohmann::json(other) == nlohmann::json(design);  // Whatever the order of the keys.
  }
};

// Those of its settings to which another group gives another value.
Json distinguishing(const Group& group, const std::vector<Group>& groups) {
  Json settings = Json::object();
  for (const auto& [name, value] : group.design.items()) {
    const auto differs = [&](const Group& other) {
      return other.design.contains(name) ? other.design[name] != value : name == "folds";
    };
    if (name != "model" && !value.is_null() && std::ranges::any_of(groups, differs)) settings[name] = value;
  }
  return settings;
}

Json describe(const Group& group, const Json& settings) {
  std::vector<std::string> words{group.design["model"]};
  for (const auto& [name, value] : settings.items())
    words.push_back(fmt::format("{}={}", name, value.is_string() ? value.get<std::string>() : value.dump()));
  if (!group.runs.front()->finished()) words.emplace_back("(unfinished)");

  Json runs = Json::array();
  std::vector<double> accuracies;
  for (const Record* run : group.runs) {
    const std::vector<double> seconds = run->column("seconds");
    const std::optional<double> accuracy = run->score.accuracy;
    if (accuracy) accuracies.push_back(*accuracy);
    runs.push_back({{"run", run->folder.string()},
                    {"seed", setting_of(run->config, "seed")},
                    {"fold", setting_of(run->config, "fold")},
                    {"steps", run->steps_taken()},
                    {"seconds", seconds.empty() || std::isnan(seconds.back()) ? Json() : Json(seconds.back())},
                    {"accuracy", accuracy ? Json(*accuracy) : Json()}});
  }
  return {{"name", fmt::format("{}", fmt::join(words, " "))},
          {"model", group.design["model"]},
          {"settings", settings},
          {"split", !accuracies.empty() ? Json(group.runs.front()->score.split) : Json()},
          {"mean", mean_of(accuracies)},
          {"std", deviation_of(accuracies)},
          {"runs", runs}};
}

}  // namespace

Json compare(const std::vector<Record>& records) {
  std::vector<Group> groups;
  for (const Record& record : records) {
    const auto group = std::ranges::find_if(groups, [&](const Group& other) { return other.takes(record); });
    (group == groups.end() ? groups.emplace_back(design_of(record)) : *group).runs.push_back(&record);
  }
  Json described = Json::array();
  for (const Group& group : groups) described.push_back(describe(group, distinguishing(group, groups)));
  return described;
}

}  // namespace flashcaps::report
