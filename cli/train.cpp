#include "base/errors.h"
#include "command.h"

namespace flashcaps::cli {
namespace {

bool is_one_of_many_ranks() {
  const char* size = std::getenv("WORLD_SIZE");
  return std::getenv("RANK") != nullptr && size != nullptr && std::string_view(size) != "1";
}

void print_training(const Json& summary) {
  print("trained {} steps into {}\n", summary["steps"].get<int64_t>(), summary["run"].get<std::string>());
  if (const Json& best = summary["best"]; best.contains("val_accuracy")) {
    print("best validation accuracy {:.2f}%, after epoch {}, which these images chose\n",
          100 * best["val_accuracy"].get<double>(), best["epoch"].get<int64_t>());
  } else if (best.contains("val_loss")) {
    print("best validation loss {:.4f}, after epoch {}\n", best["val_loss"].get<double>(),
          best["epoch"].get<int64_t>());
  }
  if (summary.contains("result")) print("test accuracy {:.2f}%\n", 100 * summary["result"]["accuracy"].get<double>());
  if (summary.contains("report")) print("report: {}\n", summary["report"].get<std::string>());
}

// Each is short for --set KEY=VALUE.
struct SettingFlag {
  const char* flag;
  const char* value;
  const char* help;
};
constexpr std::array kSettingFlags{
    SettingFlag{"data", "DATA", "A folder, file or archive, or a known name such as cifar10"},
    SettingFlag{"unlabeled", "DATA", "More images, without labels, for infomax-capsnet"},
    SettingFlag{"model", "NAME", "The kind of network"},
    SettingFlag{"weights", "WEIGHTS", "Start from a model, tiny-imagenet or hf-hub:timm/resnet18.a1_in1k"},
    SettingFlag{"epochs", "N", "Train for N passes over the data,"},
    SettingFlag{"steps", "N", "or for N steps,"},
    SettingFlag{"time", "20m", "or for as many steps as fit in this time"},
    SettingFlag{"lr", "X", "Peak learning rate"},
    SettingFlag{"seed", "N", "Seed of the weights, order and augmentation"},
    SettingFlag{"batch-size", "N", "Images a step, over all ranks"},
    SettingFlag{"precision", "NAME", "auto, fp32 or bf16"},
    SettingFlag{"image-size", "N|HxW", "Resize the images"},
    SettingFlag{"augment", "NAME", "none, shift or flip"},
    SettingFlag{"val-fraction", "X", "Share of the images held out for validation"},
    SettingFlag{"test-fraction", "X", "Share held out for eval"},
    SettingFlag{"fold", "I/K", "Hold out the Ith of K folds instead"},
    SettingFlag{"limit", "N", "Use a seeded sample of N training images"},
    SettingFlag{"device", "NAME", "auto, cpu or cuda[:N]"},
    SettingFlag{"threads", "N", "CPU threads; by default all cores"},
};

}  // namespace

void add_train(CLI::App& app, const Python& python) {
  const auto request = std::make_shared<api::TrainRequest>();
  const auto set = [request](std::string key, const std::string& value) {
    std::ranges::replace(key, '-', '_');
    request->settings[key] = value;
  };
  const auto url = std::make_shared<std::optional<std::string>>();
  const auto run = [=] {
    if (*url || is_one_of_many_ranks()) request->process_group = python.join_ranks(*url);
    stop_on_signals(request->on_start, request->should_stop);
    return api::train(*request);
  };
  CLI::App* command = add_command(app, "train", "Train a model", run, print_training);
  command->footer(api::describe_settings);
  command->add_option("--out", request->out, "The run's folder; by default runs/MODEL-N")->type_name("RUN");
  command->add_option("--resume", request->resume, "Continue a run that was stopped")->type_name("RUN");
  command->add_option("--config", request->config, "A JSON file of settings, such as a recipe")->type_name("FILE");
  command->add_option("--result", request->result, "Also score the test images, and record the outcome")
      ->type_name("FILE");
  command->add_option("--dist-url", *url, "Where ranks meet without torchrun, such as file:///shared/new-name")
      ->type_name("URL");
  add_set_option(*command, request->settings, "Change any setting below");
  command->add_flag_callback("--strict", std::bind_front(set, "strict", "on"),
                             "Stop at an unreadable image, instead of skipping it");
  for (const auto& [flag, value, help] : kSettingFlags) {
    command->add_option_function<std::string>(fmt::format("--{}", flag), std::bind_front(set, flag), help)
        ->type_name(value)
        ->take_last();
  }
}

}  // namespace flashcaps::cli
