#include <fmt/ranges.h>

#include "base/errors.h"
#include "command.h"

namespace flashcaps::cli {
namespace {

bool is_one_of_many_ranks() {
  const char* size = std::getenv("WORLD_SIZE");
  return std::getenv("RANK") != nullptr && size != nullptr && std::string_view(size) != "1";
}

void print_folds(const api::FoldsResult& result) {
  constexpr const char* kRow = "{:<24}{:>7}{:>8}{:>8}\n";
  print(kRow, fmt::format("{} folds", result.folds.size()), "mean", "spread", "pooled");
  for (const auto& [name, of] : result.metrics)
    print(kRow, name, decimal(of.mean, 4), decimal(of.std, 4), decimal(result.pooled_value(name), 4));
  print("predictions: {}\n", result.predictions.string());
  if (!result.figures) print("suspects: {}\n", result.suspects.string());
  print("report: {}\n", result.report.string());
}

void print_best_epoch(const store::EpochMetrics& best) {
  if (best.epoch == 0) {
    print("no epoch did better on the validation images than the first weights, so the run keeps those\n");
  } else if (best.val_average_precision) {
    print("best validation mean average precision {}, after epoch {}, which these images chose\n",
          decimal(best.val_average_precision), best.epoch);
  } else if (best.val_accuracy) {
    print("best validation accuracy {}, after epoch {}, which these images chose\n", percent(best.val_accuracy),
          best.epoch);
  } else if (best.val_loss) {
    print("best validation loss {}, after epoch {}\n", decimal(best.val_loss, 4), best.epoch);
  }
}

void print_cross_validation(const api::CrossValidatedScore& score) {
  const std::string figure =
      score.mean_average_precision
          ? "mean average precision " + decimal(score.mean_average_precision)
          : fmt::format("accuracy {} (95% interval {} to {})", percent(score.accuracy),
                        percent(score.accuracy_interval[0]), percent(score.accuracy_interval[1]));
  print("{}, cross-validated in {} folds of {} training images\n", figure, score.folds, score.count);
}

void print_changes(const api::Changes& changes) {
  constexpr size_t kMostRows = 100;
  print("since the earlier model: {} new images and {} gone", changes.new_images, changes.gone_images);
  if (!changes.new_classes.empty()) print("; new classes: {}", fmt::format("{}", fmt::join(changes.new_classes, ", ")));
  if (!changes.gone_classes.empty())
    print("; no longer known, for lack of images: {}", fmt::format("{}", fmt::join(changes.gone_classes, ", ")));
  print("\n");
  if (changes.count == 0) return print("no image is new to both models, so they are not compared\n");
  print("accuracy {} before and {} now, on {} images that each scored without having learnt from them\n",
        percent(changes.accuracy_before), percent(changes.accuracy_after), changes.count);
  if (changes.per_class.size() > kMostRows) return;
  constexpr const char* kRow = "{:>7} {:>14} {:>6} {:>10} {:>6}  {}\n";
  print(kRow, "images", "recall before", "now", "F1 before", "now", "class");
  for (const api::Changes::Class& of : changes.per_class)
    print(kRow, of.count, decimal(of.recall_before), decimal(of.recall_after), decimal(of.f1_before),
          decimal(of.f1_after), of.label);
}

void print_training(const api::TrainResult& result) {
  print("trained {} step{} into {}\n", result.steps, result.steps == 1 ? "" : "s", result.run.string());
  if (result.figures) {
    print_figures(*result.figures, result.caveats);
  } else if (result.cross_validation) {
    print_cross_validation(*result.cross_validation);
  } else if (result.best) {
    print_best_epoch(*result.best);
  }
  if (result.record) print("test accuracy {}\n", percent(result.recorded_accuracy));
  if (result.changes) print_changes(*result.changes);
  print("report: {}\n", result.report.string());
}

constexpr const char* kExamples = R"(Examples:
  flashcaps train --data photos/ --test-fraction 0.2
  flashcaps train --data fashion-mnist --model capsnet --time 10m
  flashcaps train --resume runs/deep-capsnet-1

--help-all lists the other flags, and every setting.)";

// Of every setting, with its default.
std::string describe_settings() {
  const auto rows = [](const config::Keys& keys, const config::Options& defaults) {
    std::string text;
    for (const config::Key key : keys) {
      const config::Option& option = config::option(key);
      const Json value = option.get(defaults);
      text += fmt::format("  {:<28}  {}{}\n",
                          fmt::format("{}={}", option.key, value.is_null() ? "" : config::as_typed(value)), option.help,
                          option.choices.empty() ? "" : fmt::format(" ({})", fmt::join(option.choices, "|")));
    }
    return text;
  };
  std::string text = "Settings, for --set and --config, with their defaults:\n" + rows(config::run_keys(), {});
  for (const config::ModelSchema& model : api::model_schemas()) {
    config::Keys keys = config::run_keys();
    std::erase_if(keys, [&](config::Key key) {
      return key == config::Key::model || option(key).get(model.defaults()) == option(key).get({});
    });
    keys.insert(keys.end(), model.keys.begin(), model.keys.end());
    text += fmt::format("Of {}:\n{}", model.name, rows(keys, model.defaults()));
  }
  return text;
}

// It is short for --set KEY=VALUE.
CLI::Option* add_flag_of(const config::Option& option, CLI::App& command, Json& settings) {
  std::string flag = fmt::format("--{}", option.key);
  std::ranges::replace(flag, '_', '-');
  const auto set = [&](const std::string& value) { settings[option.key] = value; };
  if (*option.flag == 0) return command.add_flag_callback(flag, std::bind_front(set, "on"), option.help);
  return command.add_option_function<std::string>(flag, set, option.help)->type_name(option.flag)->take_last();
}

}  // namespace

void add_train(CLI::App& app, const Python& python) {
  const auto request = std::make_shared<api::TrainRequest>();
  const auto url = std::make_shared<std::optional<std::string>>();
  CLI::App* command = app.add_subcommand("train", "Train a model");
  command->callback([=, json = add_json_flag(*command)] {
    if (*url || is_one_of_many_ranks()) request->process_group = python.join_ranks(*url);
    stop_on_signals(request->on_start, request->should_stop);
    if (api::wants_folds(*request)) return print_result(json, api::train_folds(*request), print_folds);
    // Of several ranks, only the first has a result.
    if (const auto result = api::train(*request)) print_result(json, *result, print_training);
  });
  command->footer(kExamples);
  std::vector<CLI::Option*> uncommon;
  for (const config::Key key : config::run_keys()) {
    if (option(key).flag == nullptr) continue;
    CLI::Option* flag = add_flag_of(option(key), *command, request->settings);
    if (!option(key).is(config::kCommon)) uncommon.push_back(flag);
  }
  command->add_option("--out", request->out, "The run's folder; by default runs/MODEL-N")->type_name("RUN");
  command->add_option("--resume", request->resume, "Continue a run that was stopped")->type_name("RUN");
  command->add_option("--folds", request->folds, "Cross-validate: train K runs, each without one fold, and sum them up")
      ->type_name("K");
  command->add_flag("-q,--quiet", request->quiet, "Print only warnings and the result");
  add_set_option(*command, request->settings, "Change any setting");
  uncommon.insert(
      uncommon.end(),
      {command->add_option("--config", request->config, "A JSON file of settings, such as a recipe")->type_name("FILE"),
       command->add_option("--result", request->result, "Also score the test images, and record the outcome")
           ->type_name("FILE"),
       command->add_option("--dist-url", *url, "Where ranks meet without torchrun, such as file:///shared/new-name")
           ->type_name("URL")});
  // CLI11 leaves the group without a name out of the help.
  for (CLI::Option* flag : uncommon) flag->group("");
  const auto show_all = [=] {
    for (CLI::Option* flag : uncommon) flag->group("More options");
    command->footer(describe_settings());
    throw CLI::CallForHelp();
  };
  command->add_flag_callback("--help-all", show_all)->group("")->trigger_on_parse();
}

}  // namespace flashcaps::cli
